/* How a communicator ends. A kernel needs its buffers and its process, so whatever takes those away
 * first waits for the kernel. The reaper then frees the communicator. Any thread may call. */
#pragma once

#include "runtime/comm/comm.h"

/* Begins a destroy or an abort. A communicator that is still in init is always aborted. Returns
 * whether it was aborted. The caller holds it. */
bool tutti_comm_begin_end(tutti_comm *comm, bool aborts);

/* Waits for the work of a communicator that `thread` destroys, and returns a failure that the user
 * has not been told of. A thread that drives several ranks waits when it destroys the last one. */
TUTTI_MUST_CHECK tutti_status tutti_comm_await_work(tutti_comm *comm, pthread_t thread,
                                                    struct tutti_error *error);

/* Hands the communicator to the reaper. */
void tutti_comm_close(tutti_comm *comm);

/* Whether the exit handler has begun, after which it would not wait for a later destroy's work. */
bool tutti_is_exiting(void);

/* In rising order of how far the work is from its end. */
enum tutti_work_state {
    TUTTI_WORK_ENDED,
    TUTTI_WORK_STUCK, /* its communicator has failed, but something holds its stream up */
    TUTTI_WORK_RUNNING,
};

/* Waits for the work of all destroyed communicators, but for no more than `seconds`. */
enum tutti_work_state tutti_await_destroyed(double seconds);
