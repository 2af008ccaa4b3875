#include "runtime/group.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/batch.h"
#include "runtime/comm.h"

enum {
    CALL_LIMIT = 1 << 24
};

/* All of it is empty between two groups, but for the room in `requests`. */
struct group {
    int depth;
    struct tutti_request *requests;
    size_t count;
    size_t capacity;
    struct tutti_task *tasks;
    int next_max_blocks;
    void *next_launch_event;
    bool next_is_deterministic;
    struct tutti_error refusal;
};

static _Thread_local struct group group;
static pthread_key_t room_key; /* frees the room when its thread exits */

static void create_key(void)
{
    pthread_key_create(&room_key, free);
}

static tutti_status make_room(struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t capacity = group.capacity > 0 ? 2 * group.capacity : 64;
    if (capacity > CALL_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the group has %d calls, which is the limit",
                          CALL_LIMIT);
    }
    struct tutti_request *requests = realloc(group.requests, capacity * sizeof *requests);
    if (requests == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    pthread_once(&once, create_key);
    pthread_setspecific(room_key, requests);
    group.requests = requests;
    group.capacity = capacity;
    return TUTTI_OK;
}

tutti_status tutti_group_add_request(struct tutti_request *request, struct tutti_error *error)
{
    if (group.depth == 0) {
        return tutti_batch_launch((struct tutti_batch){request->comm, request, 1}, error);
    }
    if (group.count == group.capacity) {
        TUTTI_TRY(make_room(error));
    }
    request->max_blocks = group.next_max_blocks;
    request->launch_event = group.next_launch_event;
    group.next_max_blocks = 0;
    group.next_launch_event = NULL;
    request->deterministic = group.next_is_deterministic;
    group.next_is_deterministic = false;
    request->comm->users++;
    group.requests[group.count++] = *request;
    return TUTTI_OK;
}

static void append(struct tutti_task *task)
{
    struct tutti_task **end = &group.tasks;
    while (*end != NULL) {
        end = &(*end)->next;
    }
    *end = task;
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
    group.depth++;
    return TUTTI_OK;
}

tutti_status tutti_group_set_deterministic(void)
{
    if (group.depth == 0) {
        return tutti_refuse(TUTTI_ERROR_USAGE, "options need an open group");
    }
    group.next_is_deterministic = true;
    return TUTTI_OK;
}

tutti_status tutti_group_set_options(int max_blocks, void *launch_event)
{
    struct tutti_error error;
    if (group.depth == 0) {
        return tutti_refuse(TUTTI_ERROR_USAGE, "options need an open group");
    }
    if (max_blocks < 0) {
        return tutti_group_report(TUTTI_FAIL(&error, TUTTI_ERROR_ARGUMENT,
                                             "max_blocks is %d, expected 0 or more", max_blocks),
                                  &error);
    }
    group.next_max_blocks = max_blocks;
    group.next_launch_event = launch_event;
    return TUTTI_OK;
}

/* The batch that starts at that request; its communicator is NULL if an earlier one has it. */
static struct tutti_batch batch_at(size_t first)
{
    struct tutti_batch batch = {group.requests[first].comm, group.requests + first,
                                group.count - first};
    for (size_t index = first; index-- > 0 && batch.comm != NULL;) {
        batch.comm = group.requests[index].comm == batch.comm ? NULL : batch.comm;
    }
    return batch;
}

struct batch_task {
    struct tutti_task task;
    struct tutti_batch batch;
};

static tutti_status run_batch(struct tutti_task *task, struct tutti_error *error)
{
    return tutti_batch_launch(((struct batch_task *)task)->batch, error);
}

static void free_batch(struct tutti_task *task, const struct tutti_error *failure)
{
    (void)failure;
    free(task);
}

/* On the host a batch returns only when it is done, so each one gets a thread. */
static tutti_status defer(struct tutti_batch batch, struct tutti_error *error)
{
    struct batch_task *task = malloc(sizeof *task);
    if (task == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *task = (struct batch_task){{batch.comm, run_batch, .finish = free_batch}, batch};
    batch.comm->users++;
    append(&task->task);
    return TUTTI_OK;
}

static tutti_status start_batches(struct tutti_error *error)
{
    size_t batches = 0;
    for (size_t index = 0; index < group.count; index++) {
        struct tutti_batch batch = batch_at(index);
        if (batch.comm != NULL) {
            TUTTI_TRY(tutti_batch_check(batch, error));
            batches++;
        }
    }
    for (size_t index = 0; index < group.count; index++) {
        struct tutti_batch batch = batch_at(index);
        if (batch.comm != NULL) {
            bool alone = batches == 1 && group.tasks == NULL;
            TUTTI_TRY(alone || tutti_device_is_gpu(batch.comm->device)
                          ? tutti_batch_launch(batch, error)
                          : defer(batch, error));
        }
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
    group.next_max_blocks = 0;
    group.next_launch_event = NULL;
    group.next_is_deterministic = false;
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
    for (size_t index = 0; index < group.count; index++) {
        struct tutti_batch batch = batch_at(index);
        double time = batch.comm != NULL ? tutti_batch_microseconds(batch) : 0;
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
