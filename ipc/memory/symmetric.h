/* A segment for each rank of a node, mapped side by side by all of them. It starts zeroed, and
 * releasing it undoes as much as was made. */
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

/* Collective, also for a rank that comes with an objection. A vote on the objections must follow:
 * the commons are whole only if no rank has one. With `pins`, the GPU gets at host memory. */
TUTTI_MUST_CHECK tutti_status tutti_symmetric_share(struct tutti_symmetric *symmetric,
                                                    struct tutti_mesh *mesh, enum tutti_topic topic,
                                                    bool pins, struct tutti_error *fallback,
                                                    struct tutti_error *error);

void tutti_symmetric_release(struct tutti_symmetric *symmetric);

static inline char *tutti_symmetric_part(const struct tutti_symmetric *symmetric, uint32_t rank)
{
    return symmetric->reached + rank * symmetric->all.part_bytes;
}
