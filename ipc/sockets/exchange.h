/*
 * The two host-side collectives of set-up: an all-gather and a vote. They run over a node's mesh
 * (tutti_mesh_exchange) or over a rendezvous of all nodes (tutti_rendezvous_exchange). An exchange
 * borrows its mesh or rendezvous, and one thread at a time may use it.
 */
#pragma once

#include "base/error.h"

struct tutti_exchange {
    int ranks;
    int name; /* this rank's number in the communicator, for messages */
    void *group;
    int topic; /* used by a mesh only */
    tutti_status (*all_gather)(struct tutti_exchange exchange, const void *mine, void *all,
                               size_t bytes, struct tutti_error *error);
};

/* Allocates a table of every rank's `bytes`, 1 to 1024, in rank order. The caller frees `*all`,
 * which is NULL after a failure. */
TUTTI_MUST_CHECK tutti_status tutti_exchange_all_gather(struct tutti_exchange exchange,
                                                        const void *mine, size_t bytes, void **all,
                                                        struct tutti_error *error);

/* Agrees whether to fall back. `fallback` holds this rank's reason to, or the status TUTTI_OK.
 * Afterwards it holds, on all ranks, the reason of the lowest rank that had one. The call itself
 * fails only if the exchange does. */
TUTTI_MUST_CHECK tutti_status tutti_exchange_vote(struct tutti_exchange exchange,
                                                  struct tutti_error *fallback,
                                                  struct tutti_error *error);
