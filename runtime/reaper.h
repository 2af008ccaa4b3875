/* The thread that frees things. Unmapping can wait for running kernels, so no caller does it. The
 * thread exists only while it has chores. */
#pragma once

#include <stdbool.h>

enum tutti_chore_state {
    TUTTI_CHORE_DONE,
    TUTTI_CHORE_AWAITS_KERNELS, /* which peers may depend on, so an exiting process lingers */
    TUTTI_CHORE_AWAITS_USER,
};

struct tutti_chore {
    /* Tried until it is done, when it may free the chore. It waits for nothing but the driver. */
    enum tutti_chore_state (*attempt)(struct tutti_chore *chore);
    struct tutti_chore *next;
};

/* Returns once the chore has been tried, or after a quarter of a second. */
void tutti_reaper_add(struct tutti_chore *chore);

/* Once the driver has been started. Only then may the control thread add a chore. */
void tutti_reaper_prepare(void);

/* The same as tutti_reaper_add, but it returns at once. */
void tutti_reaper_post(struct tutti_chore *chore);
