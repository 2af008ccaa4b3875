/* A communicator: its parts, and who may use it when. */
#pragma once

#include <stdatomic.h>

#include "runtime/comm/registry.h"
#include "runtime/comm/report.h"
#include "runtime/device/queue.h"
#include "runtime/device/reaper.h"
#include "runtime/domain/heaps.h"
#include "runtime/domain/windows.h"
#include "runtime/health/health.h"
#include "runtime/launch/ops.h"
#include "runtime/net/net.h"
#include "runtime/overlap/overlaps.h"
#include "runtime/plan/plan.h"
#include "runtime/watchdog/watchdog.h"

enum tutti_phase_of_life {
    TUTTI_STARTING,
    TUTTI_READY,
    TUTTI_BROKEN, /* by `failure` */
};

struct tutti_comm {
    struct tutti_deferred teardown;
    uint64_t magic;      /* tells it from another library's handle */
    double unbinding;    /* when the teardown may leave the switch; 0 until that is known */
    atomic_int users;    /* calls and tasks in progress */
    atomic_bool closed;  /* by destroy or abort */
    atomic_bool stopped; /* by revoke or abort */
    atomic_bool aborted;
    atomic_bool draining;
    atomic_bool is_ending; /* a destroy or abort has begun */
    atomic_bool has_reported_failure;
    _Atomic double failed_at; /* when a wait for its work first saw a failure, or 0 */
    _Atomic pthread_t latest_caller;
    uint64_t process; /* that made it */
    struct tutti_registry_links links;

    pthread_mutex_t lock; /* for changes to the next four */
    _Atomic enum tutti_phase_of_life phase;
    atomic_int busy; /* tasks that are running */
    struct tutti_error failure;
    struct tutti_mesh *pending_child; /* of a child that is in init, which an abort must end too */
    pthread_cond_t settled;

    tutti_config config;
    struct tutti_settings settings;
    struct tutti_unique_id unique_id;
    bool needs_rendezvous; /* its ranks are not yet known to be neighbours */
    struct tutti_identity identity;
    uint32_t age; /* the same on all ranks, and above that of their earlier communicators */
    int rank;
    int ranks;
    uint32_t splits;
    uint64_t first_sequence; /* of the user's first collective */
    struct tutti_device *device;
    struct tutti_network network;
    struct tutti_mesh *mesh; /* this and the heaps are the node's */
    struct tutti_heaps heaps;
    struct tutti_planner planner;
    struct tutti_queue queue;
    struct tutti_words items; /* of the list that is being launched */
    struct tutti_words flows;
    struct tutti_windows windows;
    struct tutti_overlaps overlaps;
    struct tutti_ops ops;
    struct tutti_watchdog watchdog;
    struct tutti_host_error host_error;
};

static inline bool tutti_comm_spans_nodes(const tutti_comm *comm)
{
    return comm->network.map.nodes > 1;
}

/* A communicator that is yet to be started. */
TUTTI_MUST_CHECK tutti_status tutti_comm_allocate(tutti_comm **comm, struct tutti_error *error);

/* Whether this process is a forked child of the one that made it. */
bool tutti_comm_is_inherited(const tutti_comm *comm);

/* Keeps the communicator from being freed until tutti_comm_release. */
TUTTI_MUST_CHECK tutti_status tutti_comm_hold(tutti_comm *comm, struct tutti_error *error);

/* The same, but it first waits for tasks in the background, and fails if init has failed. */
TUTTI_MUST_CHECK tutti_status tutti_comm_enter(tutti_comm *comm, struct tutti_error *error);

void tutti_comm_release(tutti_comm *comm);

/* Counts a task in or, with -1, out. */
void tutti_comm_mark_busy(tutti_comm *comm, int change);

/* Ends the STARTING phase, with a failure or without one. A failure can also come later. The peers
 * are told of it. */
void tutti_comm_conclude(tutti_comm *comm, const struct tutti_error *failure);

/* Names the child that is now in init, or none. */
void tutti_comm_set_pending_child(tutti_comm *parent, const tutti_comm *child);

/* Leaves the peers, those of a child that is in init included. */
void tutti_comm_leave(tutti_comm *comm, const char *reason);

/* Ends the kernels' waits. It takes no lock that a launch can hold, and makes no driver call. */
void tutti_comm_stop(tutti_comm *comm);

/* Hands the communicator to the reaper. */
void tutti_comm_close(tutti_comm *comm);

/* The sticky error, if a kernel has failed or the communicator was stopped. */
TUTTI_MUST_CHECK tutti_status tutti_comm_check(tutti_comm *comm, struct tutti_error *error);

/* Collectives are numbered from 1 for the user, wherever the kernels' counter has started. */
static inline uint64_t tutti_comm_number_of(const tutti_comm *comm, uint64_t sequence)
{
    return sequence - comm->first_sequence + 1;
}
