#include "runtime/task.h"

#include <stdlib.h>

#include "base/system.h"
#include "runtime/comm.h"

/* The tasks of one communicator. */
struct strand {
    struct tutti_task *tasks;
    bool in_background;
    pthread_t thread;
    struct tutti_error error;
    struct strand *next;
};

static void mark_busy(tutti_comm *comm, tutti_comm *child, int change)
{
    if (child != NULL) {
        child->users += change > 0;
        tutti_comm_mark_busy(child, change);
        child->users -= change < 0;
    }
    tutti_comm_mark_busy(comm, change);
}

static void finish(struct tutti_task *task, const struct tutti_error *failure)
{
    tutti_comm *comm = task->comm;
    tutti_comm *child = task->child;
    bool was_busy = task->counts_as_busy;
    task->finish(task, failure);
    if (was_busy) {
        mark_busy(comm, child, -1);
    }
    tutti_comm_release(comm);
}

void tutti_tasks_drop(struct tutti_task *tasks, const struct tutti_error *failure)
{
    while (tasks != NULL) {
        struct tutti_task *task = tasks;
        tasks = task->next;
        finish(task, failure);
    }
}

static void run_strand(struct strand *strand)
{
    while (strand->tasks != NULL && strand->error.status == TUTTI_OK) {
        struct tutti_task *task = strand->tasks;
        strand->tasks = task->next;
        strand->error.status = task->run(task, &strand->error);
        if (strand->in_background) {
            tutti_report(strand->error.status, &strand->error);
        }
        finish(task, strand->error.status == TUTTI_OK ? NULL : &strand->error);
    }
    tutti_tasks_drop(strand->tasks, &strand->error);
}

static void *run_thread(void *argument)
{
    struct strand *strand = argument;
    run_strand(strand);
    if (strand->in_background) {
        free(strand);
    }
    return NULL;
}

/* Moves the first task, and the others of its communicator, to the strand. */
static void take_strand(struct tutti_task **tasks, struct strand *strand)
{
    const tutti_comm *comm = (*tasks)->comm;
    struct tutti_task **end = &strand->tasks;
    strand->in_background = true;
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
        strand->in_background &= task->in_background;
    }
}

/* On failure the strand's tasks are dropped. */
static tutti_status start_strand(struct strand mine, struct strand **started,
                                 struct tutti_error *error)
{
    struct strand *strand = malloc(sizeof *strand);
    pthread_t thread;
    tutti_status status = strand == NULL ? TUTTI_FAIL_MEMORY(error) : TUTTI_OK;
    if (status == TUTTI_OK) {
        *strand = mine;
        status = tutti_thread_start(&thread, "tutti-task", run_thread, strand, error);
    }
    if (status != TUTTI_OK) {
        tutti_tasks_drop(mine.tasks, error);
        free(strand);
    } else if (mine.in_background) {
        pthread_detach(thread);
    } else {
        strand->thread = thread;
        strand->next = *started;
        *started = strand;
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
    struct strand *started = NULL;
    bool goes_on = false;
    error->status = TUTTI_OK;
    for (struct tutti_task *task = tasks; task != NULL; task = task->next) {
        if (task->in_background) {
            task->counts_as_busy = true;
            mark_busy(task->comm, task->child, 1);
        }
    }
    while (tasks != NULL) {
        struct strand strand = {.tasks = NULL};
        take_strand(&tasks, &strand);
        goes_on |= strand.in_background;
        if (tasks == NULL && !strand.in_background) {
            run_strand(&strand);
        } else {
            strand.error.status = start_strand(strand, &started, &strand.error);
        }
        keep_first(error, &strand.error);
    }
    while (started != NULL) {
        struct strand *strand = started;
        started = strand->next;
        pthread_join(strand->thread, NULL);
        keep_first(error, &strand->error);
        free(strand);
    }
    return error->status == TUTTI_OK && goes_on ? TUTTI_IN_PROGRESS : error->status;
}
