/* Waits for the work that communicators had in flight when they were destroyed. */
#pragma once

/* In rising order of how far the work is from its end. */
enum tutti_work_state {
    TUTTI_WORK_ENDED,
    TUTTI_WORK_STUCK, /* its communicator has failed, but something holds its stream up */
    TUTTI_WORK_RUNNING,
};

/* Waits until none of that work is running, but for no more than `seconds`. */
enum tutti_work_state tutti_await_destroyed(double seconds);
