/*
 * The connections that have been accepted, but have not sent their hello yet. Any of them may be a
 * stranger's, so the process keeps only a few, and not for long. One that it drops is told to dial
 * again, which makes that harmless for a peer. All of this needs the control lock, and all but
 * tutti_clients_forget is for the control thread.
 */
#pragma once

#include "multinode/tcp/frames.h"

/* Gets a caller's first frame. The connection is closed afterwards. */
typedef void tutti_hello_handler(void *listener, int connection, const struct tutti_reader *hello);

/* As accept(2), but at the descriptor limit it makes room. It refuses other users of a Unix socket.
 */
int tutti_clients_accept(int listen_socket);

/* Takes the connection over. */
void tutti_clients_add(int connection, tutti_hello_handler *on_hello, void *listener);

/* Frees a descriptor. Returns false if no caller is waiting. */
bool tutti_clients_drop_oldest(void);

/* Closes the connections that were added with that door. */
void tutti_clients_forget(const void *listener);
