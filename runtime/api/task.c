/* Runs each communicator's tasks in order, on a thread for each communicator. */
#include "runtime/api/task.h"

#include <stdlib.h>

#include "base/system.h"
#include "runtime/api/report.h"
#include "runtime/comm/comm.h"

/* The tasks of one communicator. */
struct chain {
    struct tutti_task *tasks;
    bool in_background;
    pthread_t thread;
    struct tutti_error error;
    struct chain *next;
};

static void mark_busy(tutti_comm *comm, tutti_comm *child, int change)
{
    if (child != NULL) {
        tutti_comm_mark_busy(change > 0 ? tutti_comm_retain(child) : child, change);
        if (change < 0) {
            tutti_comm_release(child);
        }
    }
    tutti_comm_mark_busy(comm, change);
}

static void finish(struct tutti_task *task, const struct tutti_error *failure)
{
    if (task->finish != NULL) {
        task->finish(task, failure);
    }
    if (task->counts_as_busy) {
        mark_busy(task->comm, task->child, -1);
    }
    tutti_comm_release(task->comm);
    free(task);
}

void tutti_tasks_drop(struct tutti_task *tasks, const struct tutti_error *failure)
{
    while (tasks != NULL) {
        struct tutti_task *task = tasks;
        tasks = task->next;
        finish(task, failure);
    }
}

static void run_chain(struct chain *chain)
{
    while (chain->tasks != NULL && chain->error.status == TUTTI_OK) {
        struct tutti_task *task = chain->tasks;
        chain->tasks = task->next;
        chain->error.status = task->run(task, &chain->error);
        if (chain->in_background) {
            tutti_report(chain->error.status, &chain->error);
        }
        finish(task, chain->error.status == TUTTI_OK ? NULL : &chain->error);
    }
    tutti_tasks_drop(chain->tasks, &chain->error);
}

static void *run_thread(void *argument)
{
    struct chain *chain = argument;
    run_chain(chain);
    if (chain->in_background) {
        free(chain);
    }
    return NULL;
}

/* Moves the first task, and the others of its communicator, to the chain. */
static void take_chain(struct tutti_task **tasks, struct chain *chain)
{
    const tutti_comm *comm = (*tasks)->comm;
    struct tutti_task **end = &chain->tasks;
    chain->in_background = true;
    while (*tasks != NULL) {
        struct tutti_task *task = *tasks;
        if (task->comm != comm) {
            tasks = &task->next;
            continue;
        }
        *tasks = task->next;
        task->next = NULL;
        *end = task;
        end = &task->next;
        chain->in_background &= task->in_background;
    }
}

/* On failure the chain's tasks are dropped. */
static tutti_status start_chain(struct chain mine, struct chain **started,
                                struct tutti_error *error)
{
    struct chain *chain = malloc(sizeof *chain);
    tutti_status status = chain == NULL ? TUTTI_FAIL_MEMORY(error) : TUTTI_OK;
    if (status == TUTTI_OK) {
        *chain = mine;
        status = tutti_thread_start(mine.in_background ? NULL : &chain->thread, "tutti-task",
                                    run_thread, chain, error);
    }
    if (status != TUTTI_OK) {
        tutti_tasks_drop(mine.tasks, error);
        free(chain);
    } else if (!mine.in_background) {
        chain->next = *started;
        *started = chain;
    }
    return status;
}

static void keep_first(struct tutti_error *first, const struct tutti_error *another)
{
    /* A rank that fails takes its peers with it. Its own error says more than theirs. */
    if (another->status != TUTTI_OK &&
        (first->status == TUTTI_OK || first->status == TUTTI_ERROR_REMOTE)) {
        *first = *another;
    }
}

tutti_status tutti_tasks_run(struct tutti_task *tasks, struct tutti_error *error)
{
    struct chain *started = NULL;
    bool goes_on = false;
    error->status = TUTTI_OK;
    while (tasks != NULL) {
        struct chain chain = {.tasks = NULL};
        take_chain(&tasks, &chain);
        goes_on |= chain.in_background;
        for (struct tutti_task *task = chain.tasks; task != NULL && chain.in_background;
             task = task->next) {
            task->counts_as_busy = true;
            mark_busy(task->comm, task->child, 1);
        }
        if (tasks == NULL && !chain.in_background) {
            run_chain(&chain);
        } else {
            chain.error.status = start_chain(chain, &started, &chain.error);
        }
        keep_first(error, &chain.error);
    }
    while (started != NULL) {
        struct chain *chain = started;
        started = chain->next;
        pthread_join(chain->thread, NULL);
        keep_first(error, &chain->error);
        free(chain);
    }
    return error->status == TUTTI_OK && goes_on ? TUTTI_IN_PROGRESS : error->status;
}
