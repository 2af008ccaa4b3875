/* The reaper is the thread that frees things. Unmapping can wait for running kernels, so no user's
 * thread does it. A process has one, which exists only while it has work. Any thread may add work.
 */
#pragma once

#include <stdbool.h>

enum tutti_deferred_state {
    TUTTI_DEFERRED_DONE,
    TUTTI_DEFERRED_AWAITS_KERNELS, /* which peers may depend on, so an exiting process waits too */
    TUTTI_DEFERRED_AWAITS_USER,
};

/* Work for the reaper. It is a field of the object that the work is about. */
struct tutti_deferred {
    /* Is called until it is done, and may then free the object. It blocks only in the driver. */
    enum tutti_deferred_state (*attempt)(struct tutti_deferred *deferred);
    struct tutti_deferred *next;
};

/* Returns once the work has been attempted, or after a quarter of a second. */
void tutti_reaper_add(struct tutti_deferred *deferred);

/* The same, but it returns at once. */
void tutti_reaper_post(struct tutti_deferred *deferred);

/* Sets the reaper's exit handler. Call it after the driver has started, so that the handler runs
 * before the driver's, and before the control thread posts any work. */
void tutti_reaper_prepare(void);
