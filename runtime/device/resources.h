/* A communicator's windows and overlaps. Users hold pointers to them, and kernels and graphs may
 * still need one that its user has given up, so the reaper frees each one when nothing uses it.
 * Any thread may call. */
#pragma once

#include "runtime/device/queue.h"
#include "runtime/device/reaper.h"

struct tutti_resource;

struct tutti_resource_kind {
    const char *name; /* for an error: "NAME is 0x1234, expected EXPECTED" */
    const char *expected;
    /* Hides it from new calls, under the lock. It may be NULL. */
    void (*withdraw)(struct tutti_resource *resource);
    /* Frees it, on an entered device. */
    void (*destroy)(struct tutti_resource *resource);
};

struct tutti_resources {
    pthread_mutex_t lock;
    struct tutti_queue *queue; /* whose launches use them */
    void *live;                /* a tree for tsearch(3), by address */
    atomic_int retiring;       /* those that the reaper has */
};

/* The first field of a window and of an overlap. Its creator sets `kind` and `owner`. */
struct tutti_resource {
    struct tutti_deferred retirement;
    const struct tutti_resource_kind *kind;
    struct tutti_resources *owner;
    struct tutti_usage usage;
};

/* Takes the resource over, unless it fails. The caller holds the lock. */
TUTTI_MUST_CHECK tutti_status tutti_resource_add(struct tutti_resource *resource,
                                                 struct tutti_error *error);

/* Fails unless a user's handle is a live resource of that kind. The caller holds the lock. */
TUTTI_MUST_CHECK tutti_status tutti_resources_check(const struct tutti_resources *resources,
                                                    const struct tutti_resource_kind *kind,
                                                    const void *handle, struct tutti_error *error);

/* Checks the handle in the same way, and hands the resource to the reaper. */
TUTTI_MUST_CHECK tutti_status tutti_resources_retire(struct tutti_resources *resources,
                                                     const struct tutti_resource_kind *kind,
                                                     void *handle, struct tutti_error *error);

/* Frees all of them, once the queue is idle for good. Returns false while some are retiring. */
bool tutti_resources_close(struct tutti_resources *resources);
