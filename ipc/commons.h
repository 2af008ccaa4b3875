/* A segment for each rank of a node, mapped side by side by all of them. It starts zeroed, and
 * releasing it undoes as much as was made. */
#pragma once

#include "ipc/mesh.h"
#include "ipc/segment.h"

struct tutti_commons {
    struct tutti_segment own;
    struct tutti_mapping all;
    bool pinned;   /* `all` is host memory that is registered with the GPU */
    char *reached; /* `all` as the GPU sees it; NULL if a peer has no part to share */
};

/* Makes and maps this rank's part, which has no pages yet if it is host memory. */
TUTTI_MUST_CHECK tutti_status tutti_commons_create(struct tutti_commons *commons,
                                                   const struct tutti_mesh *mesh, int device,
                                                   size_t bytes, struct tutti_error *error);

/* Collective, also for a rank that comes with an objection. A vote on the objections must follow:
 * the commons are whole only if no rank has one. With `pins`, the GPU gets at host memory. */
TUTTI_MUST_CHECK tutti_status tutti_commons_share(struct tutti_commons *commons,
                                                  struct tutti_mesh *mesh, enum tutti_topic topic,
                                                  bool pins, struct tutti_error *objection,
                                                  struct tutti_error *error);

void tutti_commons_release(struct tutti_commons *commons);

static inline char *tutti_commons_part(const struct tutti_commons *commons, uint32_t rank)
{
    return commons->reached + rank * commons->all.part_bytes;
}
