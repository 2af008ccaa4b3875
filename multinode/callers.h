/*
 * The connections that have been accepted, but have not sent their hello yet. Any of them may be a
 * stranger's, so the process keeps only a few, and not for long. One that it drops is told to dial
 * again, which makes that harmless for a peer. All of this needs the control lock, and all but
 * tutti_callers_forget is for the control thread.
 */
#pragma once

#include "multinode/frames.h"

/* Gets a caller's first frame. The connection is closed afterwards. */
typedef void tutti_hello_handler(void *door, int connection, const struct tutti_reader *hello);

/* As accept(2), but at the descriptor limit it makes room. It refuses other users of a Unix socket.
 */
int tutti_callers_accept(int listener);

/* Takes the connection over. */
void tutti_callers_add(int connection, tutti_hello_handler *handler, void *door);

/* Frees a descriptor. Returns false if no caller is waiting. */
bool tutti_callers_drop_oldest(void);

/* Closes the connections that were added with that door. */
void tutti_callers_forget(const void *door);
