/*
 * Tells an unreachable machine from a slow process: the kernel of a stopped process still
 * acknowledges TCP. Any thread may call.
 */
#pragma once

#include <stdbool.h>

#define TUTTI_UNREACHABLE_TEXT "has gone silent (TUTTI_SILENCE_TIMEOUT)"

/* How long a machine may leave TCP unanswered. It leaves room in TUTTI_SILENCE_TIMEOUT for Linux's
 * coarse timers, and for the failure to reach all ranks. */
int tutti_keepalive_seconds(void);

/* Makes an idle connection fail once its peer has not answered for that time. */
void tutti_keep_alive(int socket);

/* The same test for a connection with unacknowledged data, on which Linux sends no keep-alives. */
bool tutti_socket_is_unreachable(int socket);

/* `cause` is the errno value of a connection that has failed. */
bool tutti_means_unreachable(int cause);
