/* Holds on a communicator, and its changes of phase. */
#include "runtime/comm/comm.h"

#include <stdio.h>

#include "base/system.h"

bool tutti_comm_is_inherited(const tutti_comm *comm)
{
    return comm->life.magic == TUTTI_COMM_MAGIC && comm->life.process != tutti_process_identity();
}

tutti_status tutti_comm_hold(tutti_comm *comm, struct tutti_error *error)
{
    if (comm == NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "comm is NULL, expected a communicator");
    }
    if (comm->life.magic != TUTTI_COMM_MAGIC) {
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
    /* The hold comes first, so that either this sees the close or the teardown sees the hold. */
    if (tutti_comm_retain(comm)->life.is_closed) {
        tutti_comm_release(comm);
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "comm is %p, which has been destroyed or aborted", (void *)comm);
    }
    return TUTTI_OK;
}

tutti_status tutti_comm_enter(tutti_comm *comm, struct tutti_error *error)
{
    TUTTI_TRY(tutti_comm_hold(comm, error));
    struct tutti_life *life = &comm->life;
    if (life->busy == 0 && life->phase == TUTTI_READY) {
        return TUTTI_OK;
    }
    pthread_mutex_lock(&life->lock);
    while (life->busy > 0) {
        pthread_cond_wait(&life->settled, &life->lock);
    }
    *error = life->failure;
    if (life->phase == TUTTI_STARTING) {
        tutti_error_set(error, TUTTI_ERROR_USAGE,
                        "the communicator cannot be used before the group that creates it ends");
    }
    pthread_mutex_unlock(&life->lock);
    if (error->status != TUTTI_OK) {
        tutti_comm_release(comm);
    }
    return error->status;
}

void tutti_comm_mark_busy(tutti_comm *comm, int change)
{
    TUTTI_GUARD(&comm->life.lock);
    comm->life.busy += change;
    pthread_cond_broadcast(&comm->life.settled);
}

/* A failure that nobody has asked about goes out first, since it tells the peers more than the
 * reason does. During init only init's thread may use the bridge, and the rendezvous tells the
 * other nodes. */
static void tell_peers(tutti_comm *comm, const char *reason)
{
    struct tutti_error error;
    if (comm->life.phase == TUTTI_READY && tutti_health_has_fault(&comm->health)) {
        error.status = tutti_health_propagate(&comm->health, true, &error);
    }
    if (comm->life.phase != TUTTI_STARTING && comm->health.bridge != NULL) {
        tutti_bridge_leave(comm->health.bridge, reason);
    }
    tutti_mesh_leave(comm->domain.mesh, reason);
}

void tutti_comm_conclude(tutti_comm *comm, const struct tutti_error *failure)
{
    struct tutti_life *life = &comm->life;
    char reason[sizeof failure->text + 16];
    pthread_mutex_lock(&life->lock);
    if (life->phase != TUTTI_BROKEN && failure != NULL) {
        life->failure = *failure;
    }
    life->phase = life->failure.status == TUTTI_OK ? TUTTI_READY : TUTTI_BROKEN;
    pthread_mutex_unlock(&life->lock);
    if (failure != NULL) {
        snprintf(reason, sizeof reason, TUTTI_FAILED "%s", failure->text);
        tell_peers(comm, reason);
    }
}

void tutti_comm_set_pending_child(tutti_comm *parent, const tutti_comm *child)
{
    TUTTI_GUARD(&parent->life.lock);
    parent->life.pending_child = child != NULL ? child->domain.mesh : NULL;
    if (child != NULL && parent->health.aborted) {
        tutti_mesh_leave(child->domain.mesh, "aborted the parent communicator");
    }
}

void tutti_comm_leave(tutti_comm *comm, const char *reason)
{
    tell_peers(comm, reason);
    TUTTI_GUARD(&comm->life.lock);
    if (comm->life.pending_child != NULL) {
        tutti_mesh_leave(comm->life.pending_child, reason);
    }
}

void tutti_comm_stop(tutti_comm *comm)
{
    comm->health.stopped = true;
    if (comm->life.phase != TUTTI_STARTING && comm->health.flags != NULL) {
        __atomic_store_n(&comm->health.flags->abort, TUTTI_ABORTED, __ATOMIC_RELEASE);
    }
}

tutti_status tutti_comm_drain(tutti_comm *comm)
{
    if (comm->members.config.nonblocking) {
        comm->life.is_draining = !tutti_queue_is_idle(&comm->launcher.queue, false);
        return comm->life.is_draining ? TUTTI_IN_PROGRESS : TUTTI_OK;
    }
    tutti_queue_await_idle(&comm->launcher.queue);
    return TUTTI_OK;
}

tutti_status tutti_comm_poll(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_life *life = &comm->life;
    /* After a revoke the caller expects work to have been cut short, so that is no error. */
    bool is_revoked = comm->health.stopped && !comm->health.aborted;
    if (life->phase == TUTTI_BROKEN && !is_revoked) {
        *error = life->failure;
        return error->status;
    }
    if (life->busy > 0 || life->phase == TUTTI_STARTING ||
        (life->is_draining && !tutti_queue_is_idle(&comm->launcher.queue, false))) {
        return TUTTI_IN_PROGRESS;
    }
    life->is_draining = false;
    return is_revoked ? TUTTI_OK : tutti_health_report(&comm->health, error);
}
