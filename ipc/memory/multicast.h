/*
 * One address for the same bytes on every rank's GPU, through an NVSwitch multicast object. The
 * struct owns the object, its binding and its mapping. The thread that uses the mesh creates it,
 * with a current context.
 */
#pragma once

#include "ipc/memory/segment.h"
#include "ipc/sockets/mesh.h"

/* Starts zeroed. */
struct tutti_multicast {
    struct tutti_segment object;
    struct tutti_mapping mapping;
    bool bound;
    char *address; /* stands for the first byte that was asked for */
};

/*
 * Collective. Binds a range of each rank's segment; the ranks must be on different GPUs. If a step
 * fails on any rank, all get the reason in `fallback` and none has a multicast address. The call
 * itself fails only if the mesh does.
 */
TUTTI_MUST_CHECK tutti_status tutti_multicast_create(
    struct tutti_multicast *multicast, struct tutti_mesh *mesh, const struct tutti_segment *segment,
    size_t offset, size_t bytes, struct tutti_error *fallback, struct tutti_error *error);

void tutti_multicast_release(struct tutti_multicast *multicast);
