/*
 * Symmetric memory: one segment for each rank of a mesh, which every rank maps side by side in rank
 * order. The struct owns this rank's segment and the mapping. It starts zeroed, and releasing it
 * undoes as much as was made. The thread that uses the mesh makes it, with a current context if it
 * has a GPU.
 */
#pragma once

#include "ipc/memory/segment.h"
#include "ipc/sockets/mesh.h"

struct tutti_symmetric {
    struct tutti_segment own;
    struct tutti_mapping all;
    bool pinned;   /* `all` is host memory that is registered with the GPU */
    char *reached; /* `all` as the GPU sees it; NULL if a peer has no part to share */
};

/* Makes and maps this rank's part, which has no pages yet if it is host memory. */
TUTTI_MUST_CHECK tutti_status tutti_symmetric_create(struct tutti_symmetric *symmetric,
                                                     const struct tutti_mesh *mesh, int device,
                                                     size_t bytes, struct tutti_error *error);

/* Collective, even for a rank whose `fallback` is already set. A vote on `fallback` must follow,
 * since the mapping is complete only if no rank has failed. With `pins`, host memory is registered
 * with the GPU. */
TUTTI_MUST_CHECK tutti_status tutti_symmetric_share(struct tutti_symmetric *symmetric,
                                                    struct tutti_mesh *mesh, enum tutti_topic topic,
                                                    bool pins, struct tutti_error *fallback,
                                                    struct tutti_error *error);

/* Lets go of GPU memory, and keeps its addresses for the next tutti_symmetric_create. */
void tutti_symmetric_clear(struct tutti_symmetric *symmetric);

void tutti_symmetric_release(struct tutti_symmetric *symmetric);

static inline char *tutti_symmetric_part(const struct tutti_symmetric *symmetric, uint32_t rank)
{
    return symmetric->reached + rank * symmetric->all.part_bytes;
}
