/*
 * Fetches the status page of a rank on another node. That rank's control thread answers, whatever
 * its other threads are doing. A query blocks, and any thread but the control thread may make one.
 */
#pragma once

#include "multinode/tcp/connect.h"

enum tutti_reply {
    TUTTI_ANSWERED,
    TUTTI_UNANSWERED,   /* its machine is reachable, but its process has not answered */
    TUTTI_UNREACHED,    /* its machine has not answered */
    TUTTI_NO_SUCH_RANK, /* its port is closed, or no longer serves that communicator */
};

/* An answer fills the `bytes` of `page`. Each address gets those seconds. If the rank's process has
 * not accepted the connection and `unanswered` is not NULL, the caller gets the connection there
 * and must close it. It becomes readable when that process runs again, or ends. */
enum tutti_reply tutti_query_status_and_hold(struct tutti_identity identity,
                                             const struct tutti_addresses *addresses,
                                             double seconds, void *page, size_t bytes,
                                             int *unanswered);

static inline enum tutti_reply tutti_query_status(struct tutti_identity identity,
                                                  const struct tutti_addresses *addresses,
                                                  double seconds, void *page, size_t bytes)
{
    return tutti_query_status_and_hold(identity, addresses, seconds, page, bytes, NULL);
}
