/* A communicator's windows: which one a buffer is in, and when one can be freed. */
#pragma once

#include <stdatomic.h>

#include "ipc/memory/handle.h"
#include "ipc/memory/multicast.h"
#include "runtime/device/queue.h"
#include "runtime/device/reaper.h"
#include "runtime/domain/window_index.h"
#include "runtime/plan/plan.h"
#include "runtime/plan/request.h"

struct tutti_windows {
    pthread_mutex_t lock;
    void *handles;                   /* a tree for tsearch(3), of all windows */
    struct tutti_window_index index; /* of those that are not staged */
    uint64_t registrations;
    atomic_int retiring; /* those that the reaper has */
};

struct tutti_window {
    struct tutti_deferred retirement;
    struct tutti_windows *windows;
    struct tutti_queue *queue;
    struct tutti_buffer buffer;
    uint64_t number; /* the same on all ranks; 0 if its memory is staged */
    struct tutti_import peers[TUTTI_NODE_RANKS];
    struct tutti_multicast multicast;
    struct tutti_pool_block *bases; /* for a tutti_window_ref */
    struct tutti_usage usage;
};

TUTTI_MUST_CHECK tutti_status tutti_windows_add(struct tutti_windows *windows,
                                                struct tutti_window *window,
                                                struct tutti_error *error);

/* The work of a collective on one node, with its buffers' windows if it may go direct. The
 * caller holds the queue's lock. */
struct tutti_work tutti_windows_plan(struct tutti_windows *windows,
                                     const struct tutti_planner *planner,
                                     const struct tutti_request *request);

/* Both fail if it is not one of these windows. The second hands it to the reaper. */
TUTTI_MUST_CHECK tutti_status tutti_windows_find(struct tutti_windows *windows,
                                                 const struct tutti_window *window, void **memory,
                                                 struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_windows_retire(struct tutti_windows *windows,
                                                   struct tutti_window *window,
                                                   struct tutti_error *error);

/* Where a put goes, in a peer's window or, if `is_own`, in this rank's. */
TUTTI_MUST_CHECK tutti_status tutti_windows_aim(struct tutti_windows *windows,
                                                const struct tutti_request *put, bool is_own,
                                                char **target, struct tutti_error *error);

/* Lets go of the peers' memory, on an entered device. No kernel may be using it. */
void tutti_window_unshare(struct tutti_window *window);

/* Frees all windows once the queue is idle for good. Returns false if some are still retiring. */
bool tutti_windows_close(struct tutti_windows *windows);
