/* Collects a group's calls, and launches them communicator by communicator at its end. */
#include "runtime/api/group.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "runtime/api/call.h"
#include "runtime/launch/batch.h"

enum {
    CALL_LIMIT = 1 << 24
};

/* For the next call in the group. */
struct options {
    int max_blocks;
    void *launch_event;
    bool deterministic;
    bool discards;
};

/* All of it is empty between two groups, except that `requests` keeps its allocation. */
struct group {
    int depth;
    struct tutti_request *requests;
    size_t count;
    size_t capacity;
    struct tutti_task *tasks;
    struct tutti_task *last_task;
    struct options next;
    struct tutti_error refusal;
};

static _Thread_local struct group group;
static pthread_key_t room_key; /* frees `requests` when its thread exits */

/* The calls in a group that was open at a fork are the parent's to make. */
static void after_fork_in_child(void)
{
    group.count = 0;
    group.tasks = NULL;
}

static void prepare_process(void)
{
    pthread_key_create(&room_key, free);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static tutti_status make_room(struct tutti_error *error)
{
    size_t capacity = group.capacity > 0 ? 2 * group.capacity : 64;
    if (capacity > CALL_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the group has %d calls, which is the limit",
                          CALL_LIMIT);
    }
    struct tutti_request *requests = realloc(group.requests, capacity * sizeof *requests);
    if (requests == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    pthread_setspecific(room_key, requests);
    group.requests = requests;
    group.capacity = capacity;
    return TUTTI_OK;
}

tutti_status tutti_group_add_request(struct tutti_request *request, struct tutti_error *error)
{
    struct options options = group.next;
    atomic_store_explicit(&request->comm->latest_caller, pthread_self(), memory_order_relaxed);
    if (group.depth == 0) {
        return tutti_batch_launch((struct tutti_batch){&request->comm->launcher, request, 1},
                                  error);
    }
    group.next = (struct options){0};
    if (options.discards) {
        return TUTTI_OK;
    }
    if (group.count == group.capacity) {
        TUTTI_TRY(make_room(error));
    }
    request->max_blocks = options.max_blocks;
    request->launch_event = options.launch_event;
    request->deterministic = options.deterministic;
    request->position = (uint32_t)group.count;
    tutti_comm_retain(request->comm);
    group.requests[group.count++] = *request;
    return TUTTI_OK;
}

static void append(struct tutti_task *task)
{
    *(group.tasks != NULL ? &group.last_task->next : &group.tasks) = task;
    group.last_task = task;
}

tutti_status tutti_group_add_task(struct tutti_task *task, struct tutti_error *error)
{
    if (group.depth == 0) {
        return tutti_tasks_run(task, error);
    }
    append(task);
    return TUTTI_OK;
}

tutti_status tutti_group_report(tutti_status status, const struct tutti_error *error)
{
    if (status != TUTTI_OK && status != TUTTI_IN_PROGRESS && group.depth > 0 &&
        group.refusal.status == TUTTI_OK) {
        group.refusal = *error;
    }
    return tutti_report(status, error);
}

tutti_status tutti_reject(tutti_status status, const char *cause)
{
    struct tutti_error error;
    tutti_error_set(&error, status, "%s", cause != NULL ? cause : "");
    return tutti_group_report(status, &error);
}

tutti_status tutti_group_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    group.depth++;
    return TUTTI_OK;
}

bool tutti_group_is_open(void)
{
    return group.depth > 0;
}

static tutti_status check_open(void)
{
    return group.depth > 0 ? TUTTI_OK
                           : tutti_refuse(TUTTI_ERROR_USAGE, "options need an open group");
}

tutti_status tutti_group_set_deterministic(void)
{
    TUTTI_TRY(check_open());
    group.next.deterministic = true;
    return TUTTI_OK;
}

tutti_status tutti_group_discard_next(void)
{
    TUTTI_TRY(check_open());
    group.next.discards = true;
    return TUTTI_OK;
}

tutti_status tutti_group_set_options(int max_blocks, void *launch_event)
{
    struct tutti_error error;
    TUTTI_TRY(check_open());
    if (max_blocks < 0) {
        return tutti_group_report(TUTTI_FAIL(&error, TUTTI_ERROR_ARGUMENT,
                                             "max_blocks is %d, expected 0 or more", max_blocks),
                                  &error);
    }
    group.next.max_blocks = max_blocks;
    group.next.launch_event = launch_event;
    return TUTTI_OK;
}

static int compare_requests(const void *left, const void *right)
{
    const struct tutti_request *first = left;
    const struct tutti_request *second = right;
    const struct tutti_members *a = &first->comm->members;
    const struct tutti_members *b = &second->comm->members;
    int order = TUTTI_COMPARE(a->age, b->age);
    order = order != 0 ? order : TUTTI_COMPARE(a->identity.name, b->identity.name);
    order = order != 0 ? order : TUTTI_COMPARE(a->rank, b->rank);
    return order != 0 ? order : TUTTI_COMPARE(first->position, second->position);
}

/* Brings each communicator's calls together. Kernels on one stream run one after another, so all
 * ranks must launch their communicators in one order, however each of them has named them. */
static void sort_requests(void)
{
    for (size_t index = 1; index < group.count; index++) {
        if (compare_requests(&group.requests[index - 1], &group.requests[index]) > 0) {
            qsort(group.requests, group.count, sizeof *group.requests, compare_requests);
            return;
        }
    }
}

/* The batch that starts at that one of the sorted requests. After the last it is empty. */
static struct tutti_batch batch_at(struct tutti_request *first)
{
    struct tutti_batch batch = {NULL, first, 0};
    size_t left = group.count - (size_t)(first - group.requests);
    while (batch.count < left && first[batch.count].comm == first->comm) {
        batch.launcher = &first->comm->launcher;
        batch.count++;
    }
    return batch;
}

#define FOR_BATCHES(batch)                                                       \
    for (struct tutti_batch batch = batch_at(group.requests); (batch).count > 0; \
         (batch) = batch_at((batch).requests + (batch).count))

struct batch_task {
    struct tutti_task task;
    struct tutti_batch batch;
};

static tutti_status run_batch(struct tutti_task *task, struct tutti_error *error)
{
    return tutti_batch_launch(((struct batch_task *)task)->batch, error);
}

/* On the host a batch returns only when it is done, so each one gets a thread. */
static tutti_status defer(struct tutti_batch batch, struct tutti_error *error)
{
    struct batch_task *task = malloc(sizeof *task);
    if (task == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *task = (struct batch_task){{.comm = tutti_comm_retain(batch.requests->comm), .run = run_batch},
                                batch};
    append(&task->task);
    return TUTTI_OK;
}

static tutti_status start_batches(struct tutti_error *error)
{
    sort_requests();
    FOR_BATCHES(batch) {
        TUTTI_TRY(tutti_batch_admit(batch, error));
    }
    FOR_BATCHES(batch) {
        bool alone = batch.count == group.count && group.tasks == NULL;
        TUTTI_TRY(alone || tutti_device_is_gpu(batch.launcher->queue.device)
                      ? tutti_batch_launch(batch, error)
                      : defer(batch, error));
    }
    return TUTTI_OK;
}

static void clear(void)
{
    for (size_t index = 0; index < group.count; index++) {
        tutti_comm_release(group.requests[index].comm);
    }
    group.count = 0;
    group.tasks = NULL;
    group.next = (struct options){0};
    group.refusal.status = TUTTI_OK;
}

static tutti_status leave(void)
{
    if (group.depth == 0) {
        return tutti_refuse(TUTTI_ERROR_USAGE, "a group was ended that this thread has not begun");
    }
    group.depth--;
    return TUTTI_OK;
}

tutti_status tutti_group_end(void)
{
    struct tutti_error *error = &group.refusal;
    TUTTI_TRY(leave());
    if (group.depth > 0) {
        return TUTTI_OK;
    }
    tutti_status status = error->status != TUTTI_OK ? error->status : start_batches(error);
    if (status == TUTTI_OK) {
        status = tutti_tasks_run(group.tasks, error);
    } else {
        tutti_tasks_drop(group.tasks, error);
    }
    tutti_report(status, error);
    clear();
    return status;
}

tutti_status tutti_group_estimate(double *microseconds)
{
    struct tutti_error error = group.refusal;
    double longest = 0;
    TUTTI_TRY(leave());
    sort_requests();
    FOR_BATCHES(batch) {
        double time = tutti_batch_microseconds(batch);
        longest = time > longest ? time : longest;
    }
    if (microseconds != NULL) {
        *microseconds = longest;
    }
    if (group.depth > 0) {
        return TUTTI_OK;
    }
    tutti_error_set(&group.refusal, TUTTI_ERROR_USAGE, "its group was only estimated");
    tutti_tasks_drop(group.tasks, &group.refusal);
    clear();
    return tutti_report(error.status, &error);
}
