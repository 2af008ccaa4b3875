/* Work that blocks on peers, such as init. Tasks of different communicators run side by side, so
 * that one thread can drive many ranks; those of one communicator run in order. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The first field of a struct from malloc(3), which is freed after `finish`. */
struct tutti_task {
    tutti_comm *comm; /* held while the task exists */
    tutti_status (*run)(struct tutti_task *task, struct tutti_error *error);
    /* It may be NULL. `failure` is NULL after a success; it is set if the task never ran, too. */
    void (*finish)(struct tutti_task *task, const struct tutti_error *failure);
    tutti_comm *child; /* also counts as busy while the task runs, or NULL */
    bool in_background;
    bool counts_as_busy; /* set when it is started, so never in a dropped task */
    struct tutti_task *next;
};

/* Runs a list of tasks. Returns the first failure, or TUTTI_IN_PROGRESS if some go on. */
TUTTI_MUST_CHECK tutti_status tutti_tasks_run(struct tutti_task *tasks, struct tutti_error *error);

/* Finishes the tasks without running them. */
void tutti_tasks_drop(struct tutti_task *tasks, const struct tutti_error *failure);
