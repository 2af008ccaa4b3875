/* The API's ways of bringing a communicator to rest, and of ending it. */
#include <stdlib.h>

#include "runtime/api/call.h"
#include "runtime/api/group.h"
#include "runtime/comm/teardown.h"

static tutti_status finalize(tutti_comm *comm, struct tutti_error *error)
{
    TUTTI_TRY(tutti_comm_drain(comm));
    return tutti_health_report(&comm->health, error);
}

tutti_status tutti_comm_finalize(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_report(TUTTI_ENTERED(comm, &error, finalize(comm, &error)), &error);
}

/* A communicator that a failed split or registration has broken may be revoked too, for a shrink.
 */
static tutti_status stop_work(tutti_comm *comm, struct tutti_error *error)
{
    tutti_status status = TUTTI_ENTERED(comm, error, TUTTI_OK);
    if (status != TUTTI_OK && comm->life.phase != TUTTI_BROKEN) {
        return status;
    }
    tutti_comm_stop(comm);
    return status == TUTTI_OK ? tutti_comm_drain(comm) : TUTTI_OK;
}

tutti_status tutti_comm_revoke(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_report(TUTTI_HELD(comm, &error, stop_work(comm, &error)), &error);
}

/* A destroy inside a group, which must wait until the group's calls have been launched. */
struct ending {
    struct tutti_task task;
    pthread_t thread;
};

static tutti_status run_ending(struct tutti_task *task, struct tutti_error *error)
{
    return tutti_comm_await_work(task->comm, ((struct ending *)task)->thread, error);
}

static void finish_ending(struct tutti_task *task, const struct tutti_error *failure)
{
    (void)failure;
    tutti_comm_close(task->comm);
}

/* The task takes over the hold on the communicator. */
static tutti_status end_with_group(tutti_comm *comm, struct tutti_error *error)
{
    struct ending *ending = malloc(sizeof *ending);
    if (ending == NULL) {
        return tutti_call_end(comm, TUTTI_FAIL_MEMORY(error));
    }
    *ending =
        (struct ending){{.comm = comm, .run = run_ending, .finish = finish_ending}, pthread_self()};
    return tutti_group_add_task(&ending->task, error);
}

enum manner {
    AT_ONCE,
    WAITING,
    ABORTING
};

/* A forked child has no part in its parent's communicator, so it has nothing to end. */
static tutti_status end(tutti_comm *comm, enum manner manner, struct tutti_error *error)
{
    if (comm == NULL || tutti_comm_is_inherited(comm)) {
        return TUTTI_OK;
    }
    TUTTI_TRY(tutti_comm_hold(comm, error));
    bool is_aborted = tutti_comm_begin_end(comm, manner == ABORTING);
    if (!is_aborted && manner == WAITING && tutti_group_is_open()) {
        return end_with_group(comm, error);
    }
    bool waits = manner == WAITING || (manner == AT_ONCE && tutti_is_exiting());
    tutti_status status = waits ? tutti_comm_await_work(comm, pthread_self(), error) : TUTTI_OK;
    tutti_comm_release(comm);
    tutti_comm_close(comm);
    return status;
}

tutti_status tutti_comm_destroy(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_report(end(comm, AT_ONCE, &error), &error);
}

tutti_status tutti_comm_wait_and_destroy(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_report(end(comm, WAITING, &error), &error);
}

tutti_status tutti_comm_abort(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_report(end(comm, ABORTING, &error), &error);
}
