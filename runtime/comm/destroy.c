/* The API's ways of ending a communicator. A kernel needs its buffers and its process, so whatever
 * takes those away first waits for it. */
#include "runtime/comm/destroy.h"

#include <math.h>
#include <stdlib.h>

#include "base/system.h"
#include "runtime/api/group.h"
#include "runtime/comm/comm.h"

/* After a failure a kernel ends as soon as it runs, so this is time for its stream to reach it. */
#define FAILED_SECONDS 5.0
#define EXIT_SECONDS 5.0

static atomic_bool is_exiting;

static bool has_failed(const tutti_comm *comm)
{
    const struct tutti_host_flags *host_flags = comm->heaps.dev_comm.host_flags;
    return comm->stopped || comm->phase == TUTTI_BROKEN || tutti_peek(&host_flags->abort) != 0 ||
           tutti_peek(&host_flags->cause) != TUTTI_HEALTHY;
}

static enum tutti_work_state await_work(tutti_comm *comm, double deadline)
{
    double start = tutti_seconds();
    while (!tutti_queue_is_idle(&comm->queue, false)) {
        double now = tutti_seconds();
        if (comm->failed_at == 0 && has_failed(comm)) {
            comm->failed_at = now;
        }
        if (comm->failed_at > 0 && now > comm->failed_at + FAILED_SECONDS) {
            return TUTTI_WORK_STUCK;
        }
        if (now >= deadline) {
            return TUTTI_WORK_RUNNING;
        }
        tutti_queue_nap(now - start);
    }
    return TUTTI_WORK_ENDED;
}

enum tutti_work_state tutti_await_destroyed(double seconds)
{
    double deadline = tutti_seconds() + seconds;
    enum tutti_work_state worst = TUTTI_WORK_ENDED;
    TUTTI_FOR_COMMS(comm) {
        enum tutti_work_state state = comm->closed ? await_work(comm, deadline) : TUTTI_WORK_ENDED;
        worst = state > worst ? state : worst;
    }
    return worst;
}

/* A peer may be late only because it waits for this process on another communicator, where no call
 * will come any more. So when the wait grows long, the process leaves its idle communicators. */
static void await_work_at_exit(void)
{
    is_exiting = true;
    while (tutti_await_destroyed(EXIT_SECONDS) == TUTTI_WORK_RUNNING) {
        TUTTI_FOR_COMMS(comm) {
            if (!comm->closed && tutti_queue_is_idle(&comm->queue, false)) {
                tutti_comm_leave(comm, "exited");
            }
        }
    }
}

/* Exit handlers run in reverse order, so this one runs before the reaper's and the driver's. */
static void watch_exit(void)
{
    tutti_reaper_prepare();
    atexit(await_work_at_exit);
}

static void close_comm(tutti_comm *comm)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    tutti_comm_close(comm);
}

static bool are_siblings(const tutti_comm *comm, const tutti_comm *other)
{
    return other->identity.name == comm->identity.name && other->age == comm->age;
}

/* Whether that thread also drives another rank, whose calls it may have yet to make. */
static bool drives_a_live_sibling(const tutti_comm *comm, pthread_t thread)
{
    bool drives = false;
    TUTTI_FOR_COMMS(other) {
        drives |= are_siblings(comm, other) && !other->is_ending &&
                  pthread_equal(other->latest_caller, thread);
    }
    return drives;
}

/* A failure that the caller has not heard of is reported now, since nothing else could do it. */
static void find_unreported_failure(tutti_comm *comm, struct tutti_error *error)
{
    if (error->status == TUTTI_OK && comm->phase == TUTTI_READY && !comm->stopped &&
        !comm->has_reported_failure && tutti_failure_is_more_than_abort(comm) &&
        tutti_peek(&comm->heaps.dev_comm.host_flags->cause) != TUTTI_HEALTHY) {
        error->status = tutti_comm_check(comm, error);
    }
}

/* A thread that drives several ranks waits for all of them when it destroys the last. */
static tutti_status await_ending_ranks(tutti_comm *comm, pthread_t thread,
                                       struct tutti_error *error)
{
    error->status = TUTTI_OK;
    /* On the host a call does its work before it returns. */
    if (comm->phase == TUTTI_STARTING || comm->queue.latest == NULL ||
        drives_a_live_sibling(comm, thread)) {
        return TUTTI_OK;
    }
    TUTTI_FOR_COMMS(other) {
        if (are_siblings(comm, other) && other->is_ending) {
            await_work(other, INFINITY);
            find_unreported_failure(other, error);
        }
    }
    return error->status;
}

struct ending {
    struct tutti_task task;
    pthread_t thread;
};

static tutti_status run_ending(struct tutti_task *task, struct tutti_error *error)
{
    return await_ending_ranks(task->comm, ((struct ending *)task)->thread, error);
}

static void finish_ending(struct tutti_task *task, const struct tutti_error *failure)
{
    (void)failure;
    close_comm(task->comm);
    free(task);
}

/* The group's calls have yet to be launched. The task takes over the hold on the communicator. */
static tutti_status end_with_group(tutti_comm *comm, struct tutti_error *error)
{
    struct ending *ending = malloc(sizeof *ending);
    if (ending == NULL) {
        tutti_comm_release(comm);
        return TUTTI_FAIL_MEMORY(error);
    }
    *ending = (struct ending){{comm, run_ending, .finish = finish_ending}, pthread_self()};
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
    comm->is_ending = true;
    if (manner == ABORTING || comm->phase == TUTTI_STARTING) {
        comm->aborted = true;
        tutti_comm_stop(comm);
        tutti_comm_leave(comm, "aborted its communicator");
    } else if (manner == WAITING && tutti_group_is_open()) {
        return end_with_group(comm, error);
    }
    bool waits = manner == WAITING || (manner == AT_ONCE && is_exiting);
    tutti_status status = waits ? await_ending_ranks(comm, pthread_self(), error) : TUTTI_OK;
    tutti_comm_release(comm);
    close_comm(comm);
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
