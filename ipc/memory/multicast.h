/*
 * One address for the same bytes on every rank's GPU, through an NVSwitch multicast object. The
 * struct owns the object and its mapping. The thread that uses the mesh creates it. All calls need
 * a current context.
 */
#pragma once

#include "ipc/memory/segment.h"
#include "ipc/sockets/mesh.h"

/* Starts zeroed. */
struct tutti_multicast {
    struct tutti_segment object;
    struct tutti_mapping mapping;
    bool is_bound_whole;
    char *address; /* NULL unless there is an object */
};

/*
 * Collective. Makes an object with no memory behind it; the ranks must be on different GPUs. If a
 * step fails on any rank, all get the reason in `fallback` and none has an address. The call itself
 * fails only if the mesh does. Release the struct either way.
 */
TUTTI_MUST_CHECK tutti_status tutti_multicast_create(struct tutti_multicast *multicast,
                                                     struct tutti_mesh *mesh, int device,
                                                     size_t bytes, struct tutti_error *fallback,
                                                     struct tutti_error *error);

/* The same, with a whole segment of each rank behind it. */
TUTTI_MUST_CHECK tutti_status tutti_multicast_create_over(struct tutti_multicast *multicast,
                                                          struct tutti_mesh *mesh,
                                                          const struct tutti_segment *segment,
                                                          struct tutti_error *fallback,
                                                          struct tutti_error *error);

/* Puts a segment of this rank's behind the object, from `at` on. The caller must unbind the
 * same range before the object is released. */
TUTTI_MUST_CHECK tutti_status tutti_multicast_bind(const struct tutti_multicast *multicast,
                                                   size_t at, const struct tutti_segment *segment,
                                                   struct tutti_error *error);
void tutti_multicast_unbind(const struct tutti_multicast *multicast, size_t at, size_t bytes);

/* Lets go of the object, and keeps its addresses for the next one. */
void tutti_multicast_clear(struct tutti_multicast *multicast);

void tutti_multicast_release(struct tutti_multicast *multicast);
