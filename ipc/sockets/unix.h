/*
 * Unix stream sockets between the ranks of a node. Their names are abstract, so they need no file
 * system and leave nothing behind. No call blocks, any thread may call, and the caller owns the
 * descriptors that it gets.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/error.h"

/* Fills in the address of that rank of the communicator `name`, and returns its length. */
socklen_t tutti_unix_address(uint64_t name, int rank, struct sockaddr_un *address);

bool tutti_unix_is_same_user(int connection);

TUTTI_MUST_CHECK tutti_status tutti_unix_listen(uint64_t name, int rank, int *listener,
                                                struct tutti_error *error);

/* Both give -1 if no peer is there yet. A process of another user does not count as a peer. */
TUTTI_MUST_CHECK tutti_status tutti_unix_connect(uint64_t name, int rank, int *connection,
                                                 struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_unix_accept(int listener, int *connection,
                                                struct tutti_error *error);
