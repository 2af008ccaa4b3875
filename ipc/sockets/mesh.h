/*
 * A Unix socket between every two ranks of a node, for set-up and for noticing that a peer has
 * gone. The mesh numbers its ranks from 0. Their `names` are their numbers in the communicator,
 * which messages use.
 *
 * The creator owns the mesh. One thread at a time may join, all-gather or vote, without the control
 * lock. liveness.h has more calls, which any thread may make.
 */
#pragma once

#include "ipc/sockets/exchange.h"
#include "ipc/sockets/identity.h"

struct tutti_mesh;

TUTTI_MUST_CHECK tutti_status tutti_mesh_create(struct tutti_mesh **mesh,
                                                struct tutti_error *error);

/* Sends the close reason, which completes the sentence "rank 3 ...", and closes the links. Any
 * thread may call it. It ends a join or an exchange that another thread is in. */
void tutti_mesh_leave(struct tutti_mesh *mesh, const char *reason);

/* Leaves, if that has not been done, and frees the mesh. */
void tutti_mesh_destroy(struct tutti_mesh *mesh);

/* A callback that a waiting join calls at least 10 times a second. Its error ends the join. */
struct tutti_cancel_check {
    tutti_status (*check)(void *context, struct tutti_error *error);
    void *context;
};

/* Connects to all the other ranks. `timeout`, in seconds, also bounds each later exchange. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_join(struct tutti_mesh *mesh,
                                              struct tutti_identity identity, const int *names,
                                              int rank, int ranks, double timeout,
                                              struct tutti_cancel_check cancel_check,
                                              struct tutti_error *error);

int tutti_mesh_rank(const struct tutti_mesh *mesh);
int tutti_mesh_ranks(const struct tutti_mesh *mesh);
int tutti_mesh_name(const struct tutti_mesh *mesh, int rank);

/* Gives every rank the `bytes` of every rank, in rank order. If `descriptors` is not NULL it also
 * gets each peer's descriptor, or -1, and the caller closes them. This rank's own entry is -1. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_all_gather(struct tutti_mesh *mesh, enum tutti_topic topic,
                                                    const void *mine, void *all, size_t bytes,
                                                    int descriptor, int *descriptors,
                                                    struct tutti_error *error);

/* The mesh must have joined. */
struct tutti_exchange tutti_mesh_exchange(struct tutti_mesh *mesh, enum tutti_topic topic);

TUTTI_MUST_CHECK static inline tutti_status tutti_mesh_vote(struct tutti_mesh *mesh,
                                                            enum tutti_topic topic,
                                                            struct tutti_error *fallback,
                                                            struct tutti_error *error)
{
    return tutti_exchange_vote(tutti_mesh_exchange(mesh, topic), fallback, error);
}
