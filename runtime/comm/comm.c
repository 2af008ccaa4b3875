#include "runtime/comm/comm.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"

#define UNBINDING_SECONDS 0.5
#define COMM_MAGIC 0x636f697474757401

/* A handle is kept for a while after its communicator is freed, so that a thread that still polls
 * it gets an error and not a crash. */
static tutti_comm *_Atomic retired[256];
static atomic_uint retired_count;

/* A failure that nobody has asked about goes first, since the peers have more use for that. Until
 * init has ended the bridge is its thread's, and the meeting tells the other nodes. */
static void tell_peers(tutti_comm *comm, const char *reason)
{
    struct tutti_error error;
    if (comm->phase == TUTTI_READY && tutti_failure_is_more_than_abort(comm)) {
        error.status = tutti_failure_read(comm, true, &error);
    }
    if (comm->phase != TUTTI_STARTING && comm->network.bridge != NULL) {
        tutti_bridge_leave(comm->network.bridge, reason);
    }
    tutti_mesh_leave(comm->mesh, reason);
}

/* After a failure the peers may be in the middle of a call, and reach this rank's memory through
 * the switch. It stays bound until they have had time to look around. */
static bool may_unbind(tutti_comm *comm)
{
    const struct tutti_dev_comm *dev_comm = &comm->heaps.dev_comm;
    if (dev_comm->multicast == NULL || comm->phase != TUTTI_READY ||
        (!comm->stopped && !tutti_failure_is_more_than_abort(comm))) {
        return true;
    }
    comm->unbinding = comm->unbinding > 0 ? comm->unbinding : tutti_seconds() + UNBINDING_SECONDS;
    return tutti_seconds() >= comm->unbinding;
}

static enum tutti_deferred_state tear_down(struct tutti_deferred *deferred)
{
    tutti_comm *comm = (tutti_comm *)deferred;
    if (comm->users > 0 || !tutti_queue_is_idle(&comm->queue, false) ||
        !tutti_registry_remove(comm)) {
        return TUTTI_DEFERRED_AWAITS_KERNELS;
    }
    tell_peers(comm, "destroyed its communicator");
    if (!tutti_watchdog_stop(&comm->watchdog) || !may_unbind(comm)) {
        return TUTTI_DEFERRED_AWAITS_KERNELS;
    }
    if (!tutti_queue_is_idle(&comm->queue, true)) {
        return TUTTI_DEFERRED_AWAITS_USER;
    }
    if (!tutti_windows_close(&comm->windows) || !tutti_overlaps_close(&comm->overlaps)) {
        return TUTTI_DEFERRED_AWAITS_KERNELS;
    }
    tutti_network_release(&comm->network, comm->device);
    tutti_watchdog_close(&comm->watchdog);
    tutti_mesh_destroy(comm->mesh);
    if (comm->device != NULL) {
        struct tutti_context_scope scope = tutti_device_enter_relaxed(comm->device);
        tutti_queue_close(&comm->queue);
        tutti_heaps_release(&comm->heaps, comm->device);
        tutti_device_leave(scope);
    }
    tutti_ops_release(&comm->ops);
    tutti_words_release(&comm->items);
    tutti_words_release(&comm->flows);
    free(atomic_exchange(&retired[retired_count++ % TUTTI_COUNT(retired)], comm));
    return TUTTI_DEFERRED_DONE;
}

tutti_status tutti_comm_allocate(tutti_comm **comm, struct tutti_error *error)
{
    tutti_comm *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    tutti_status status = tutti_mesh_create(&made->mesh, error);
    if (status != TUTTI_OK) {
        free(made);
        return status;
    }
    made->teardown.attempt = tear_down;
    made->magic = COMM_MAGIC;
    made->process = tutti_process_identity();
    made->latest_caller = pthread_self();
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->settled, NULL);
    pthread_mutex_init(&made->queue.lock, NULL);
    pthread_mutex_init(&made->windows.lock, NULL);
    pthread_mutex_init(&made->overlaps.lock, NULL);
    pthread_mutex_init(&made->ops.lock, NULL);
    tutti_registry_add(made);
    *comm = made;
    return TUTTI_OK;
}

bool tutti_comm_is_inherited(const tutti_comm *comm)
{
    return comm->magic == COMM_MAGIC && comm->process != tutti_process_identity();
}

tutti_status tutti_comm_hold(tutti_comm *comm, struct tutti_error *error)
{
    if (comm == NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "comm is NULL, expected a communicator");
    }
    if (comm->magic != COMM_MAGIC) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "comm is %p, which Tutti did not make. If a second NCCL in this process "
                          "made it, load NCCL by the name libnccl.so.2, and not by a path",
                          (void *)comm);
    }
    if (tutti_comm_is_inherited(comm)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "comm is %p, which belongs to the process that forked this one",
                          (void *)comm);
    }
    comm->users++;
    if (comm->closed) {
        comm->users--;
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "comm is %p, which has been destroyed or aborted", (void *)comm);
    }
    return TUTTI_OK;
}

void tutti_comm_release(tutti_comm *comm)
{
    comm->users--;
}

tutti_status tutti_comm_enter(tutti_comm *comm, struct tutti_error *error)
{
    TUTTI_TRY(tutti_comm_hold(comm, error));
    if (comm->busy == 0 && comm->phase == TUTTI_READY) {
        return TUTTI_OK;
    }
    pthread_mutex_lock(&comm->lock);
    while (comm->busy > 0) {
        pthread_cond_wait(&comm->settled, &comm->lock);
    }
    *error = comm->failure;
    if (comm->phase == TUTTI_STARTING) {
        tutti_error_set(error, TUTTI_ERROR_USAGE,
                        "the communicator cannot be used before the group that creates it ends");
    }
    pthread_mutex_unlock(&comm->lock);
    if (error->status != TUTTI_OK) {
        tutti_comm_release(comm);
    }
    return error->status;
}

void tutti_comm_mark_busy(tutti_comm *comm, int change)
{
    pthread_mutex_lock(&comm->lock);
    comm->busy += change;
    pthread_cond_broadcast(&comm->settled);
    pthread_mutex_unlock(&comm->lock);
}

void tutti_comm_conclude(tutti_comm *comm, const struct tutti_error *failure)
{
    char reason[sizeof failure->text + 16];
    pthread_mutex_lock(&comm->lock);
    if (comm->phase != TUTTI_BROKEN && failure != NULL) {
        comm->failure = *failure;
    }
    comm->phase = comm->failure.status == TUTTI_OK ? TUTTI_READY : TUTTI_BROKEN;
    pthread_mutex_unlock(&comm->lock);
    if (failure != NULL) {
        snprintf(reason, sizeof reason, TUTTI_FAILED "%s", failure->text);
        tell_peers(comm, reason);
    }
}

void tutti_comm_set_pending_child(tutti_comm *parent, const tutti_comm *child)
{
    pthread_mutex_lock(&parent->lock);
    parent->pending_child = child != NULL ? child->mesh : NULL;
    if (child != NULL && parent->aborted) {
        tutti_mesh_leave(child->mesh, "aborted the parent communicator");
    }
    pthread_mutex_unlock(&parent->lock);
}

void tutti_comm_leave(tutti_comm *comm, const char *reason)
{
    tell_peers(comm, reason);
    pthread_mutex_lock(&comm->lock);
    if (comm->pending_child != NULL) {
        tutti_mesh_leave(comm->pending_child, reason);
    }
    pthread_mutex_unlock(&comm->lock);
}

void tutti_comm_stop(tutti_comm *comm)
{
    comm->stopped = true;
    if (comm->phase != TUTTI_STARTING && comm->heaps.dev_comm.host_flags != NULL) {
        __atomic_store_n(&comm->heaps.dev_comm.host_flags->abort, TUTTI_ABORTED, __ATOMIC_RELEASE);
    }
}

void tutti_comm_close(tutti_comm *comm)
{
    if (!atomic_exchange(&comm->closed, true)) {
        tutti_reaper_add(&comm->teardown);
    }
}

tutti_status tutti_comm_check(tutti_comm *comm, struct tutti_error *error)
{
    if (comm->stopped) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the communicator was %s",
                          comm->aborted ? "aborted" : "revoked");
    }
    tutti_status status = tutti_failure_read(comm, true, error);
    if (status != TUTTI_OK) {
        comm->has_reported_failure = true;
    }
    return status;
}
