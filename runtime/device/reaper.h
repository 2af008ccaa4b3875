/* The thread that frees things. Unmapping can wait for running kernels, so no caller does it. The
 * thread exists only while it has chores. */
#pragma once

#include <stdbool.h>

enum tutti_deferred_state {
    TUTTI_DEFERRED_DONE,
    TUTTI_DEFERRED_AWAITS_KERNELS, /* which peers may depend on, so an exiting process lingers */
    TUTTI_DEFERRED_AWAITS_USER,
};

struct tutti_deferred {
    /* Tried until it is done, when it may free the chore. It waits for nothing but the driver. */
    enum tutti_deferred_state (*attempt)(struct tutti_deferred *deferred);
    struct tutti_deferred *next;
};

/* Returns once the chore has been tried, or after a quarter of a second. */
void tutti_reaper_add(struct tutti_deferred *deferred);

/* Once the driver has been started. Only then may the control thread add a chore. */
void tutti_reaper_prepare(void);

/* The same as tutti_reaper_add, but it returns at once. */
void tutti_reaper_post(struct tutti_deferred *deferred);
