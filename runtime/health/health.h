/* Puts what a kernel, the bridge or a peer has found into words, and passes it on. Nothing here
 * makes a driver call, and any thread may call it. */
#pragma once

#include "multinode/bridge/connection.h"

/* A failure that the host has found. It starts zeroed. */
struct tutti_host_error {
    atomic_bool is_claimed;
    atomic_bool is_given;
    struct tutti_error cause;
};

/* The sticky error. Once a rank has read it, its peers know it too. With `may_wait` it waits a
 * moment for the word of a peer that has given up, and without it there is no error until then. */
TUTTI_MUST_CHECK tutti_status tutti_failure_read(tutti_comm *comm, bool may_wait,
                                                 struct tutti_error *error);

/* Whether it has failed for another cause than an abort or a revoke. */
bool tutti_failure_is_more_than_abort(const tutti_comm *comm);

/* Fails the communicator, and ends its waits. */
void tutti_failure_raise(tutti_comm *comm, const struct tutti_error *cause);

/* What the other nodes are told of a dispute or, given NULL, of a kernel's failure. */
void tutti_failure_for_peers(const tutti_comm *comm, const struct tutti_mismatch *mismatch,
                             struct tutti_error *error);
