/*
 * A clock for deadlines that must not pass while this process is stopped. Each thread has its own.
 */
#pragma once

/* Seconds on the calling thread's own clock. At most 0.3 s of the gap between two calls counts, so
 * a thread that waits must call more often than that. */
double tutti_running_seconds(void);
