/*
 * The addresses at which a node's ranks see each other's symmetric windows. Each rank has one
 * stride of them, and a window has the same range in every stride and in the multicast object. The
 * domain owns the space, which starts zeroed but for its lock. The thread that uses the mesh takes
 * ranges, with a current context, and any thread may give one back.
 */
#pragma once

#include <pthread.h>

#include "ipc/memory/multicast.h"

struct tutti_range {
    uint64_t start;
    uint64_t bytes;
};

struct tutti_address_space {
    struct tutti_mapping strides;     /* reserved for the first window; ranges are mapped into it */
    struct tutti_multicast multicast; /* one stride long */
    uint64_t cursor;                  /* the end of the latest range */
    pthread_mutex_t lock;             /* for the two trees, which are for tsearch(3) */
    void *taken;                      /* the ranges */
    void *shared;                     /* the mapped ranges that another window may use too */
};

/* Collective. Finds `range->bytes` that are free on all ranks, and keeps a pointer to `range` until
 * it is given back. `fallback` comes back alike on all ranks. Give the range back even if it is
 * set. */
TUTTI_MUST_CHECK tutti_status tutti_address_space_take(struct tutti_address_space *space,
                                                       struct tutti_mesh *mesh, int device,
                                                       struct tutti_range *range,
                                                       struct tutti_error *fallback,
                                                       struct tutti_error *error);

/* Takes a range that is known to be free on this rank. */
TUTTI_MUST_CHECK tutti_status tutti_address_space_claim(struct tutti_address_space *space,
                                                        struct tutti_range *range,
                                                        struct tutti_error *error);

/* Under the lock, once nothing is mapped or bound there. It does nothing if the range was not
 * taken. */
void tutti_address_space_give(struct tutti_address_space *space, struct tutti_range *range);

/* Once all ranges have been given back. */
void tutti_address_space_release(struct tutti_address_space *space);

/* Collective. `was_equal` says whether all ranks had that value before. */
TUTTI_MUST_CHECK tutti_status tutti_agree_on_highest(struct tutti_mesh *mesh, uint64_t *value,
                                                     bool *was_equal, struct tutti_error *error);

static inline char *tutti_address_of(const struct tutti_address_space *space, int rank,
                                     uint64_t offset)
{
    return space->strides.base + (size_t)rank * space->strides.part_bytes + offset;
}
