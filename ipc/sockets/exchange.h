/*
 * The two host-side collectives of set-up: an all-gather and a vote. They run over a node's mesh
 * (tutti_mesh_exchange) or over a rendezvous of all nodes (tutti_rendezvous_exchange). An exchange
 * borrows its mesh or rendezvous, and one thread at a time may use it.
 */
#pragma once

#include "base/error.h"

/* What an exchange on a mesh is about. It is the type of the exchange's frames, so ranks that are
 * in different calls get an error. */
enum tutti_topic {
    TUTTI_TOPIC_HELLO,
    TUTTI_TOPIC_CLOSE,
    TUTTI_TOPIC_INIT,
    TUTTI_TOPIC_MULTICAST,
    TUTTI_TOPIC_SPLIT,
    TUTTI_TOPIC_WINDOW,
    TUTTI_TOPIC_OVERLAP,
    TUTTI_TOPIC_ERROR,
    TUTTI_TOPIC_GROW,
    TUTTI_TOPIC_SUSPEND,
    TUTTI_TOPIC_RESUME,
    TUTTI_TOPICS
};

struct tutti_exchange {
    int ranks;
    int name; /* this rank's number in the communicator, for messages */
    void *group;
    enum tutti_topic topic; /* used by a mesh only */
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
