/* Tells a machine that is lost from a process that is slow: a stopped process's kernel still
 * acknowledges what comes. */
#pragma once

#include <stdbool.h>

#define TUTTI_UNREACHABLE_TEXT "has gone silent (TUTTI_SILENCE_TIMEOUT)"

/* How long a machine may leave TCP unanswered. It leaves room in TUTTI_SILENCE_TIMEOUT for Linux's
 * coarse timers, and for the news to spread. */
int tutti_keepalive_seconds(void);

/* Has an idle connection fail after that time. */
void tutti_keep_alive(int socket);

/* For a connection with data on its way, which has no keep-alives. */
bool tutti_socket_is_unreachable(int socket);

/* `cause` is the errno value of a connection that has failed. */
bool tutti_means_unreachable(int cause);
