/* The API's services for a layer on top of it: deferred calls, and GPU memory for its structs. */
#include <stdlib.h>

#include "base/system.h"
#include "runtime/api/call.h"
#include "runtime/api/group.h"

enum {
    METADATA_LIMIT = 1 << 20
};

struct deferred_call {
    struct tutti_task task;
    tutti_status (*run)(void *context);
    void *context;
};

static tutti_status run_deferred(struct tutti_task *task, struct tutti_error *error)
{
    struct deferred_call *call = (struct deferred_call *)task;
    tutti_status status = call->run(call->context);
    return status == TUTTI_OK ? status : TUTTI_FAIL(error, status, "%s", tutti_last_error());
}

static void free_context(struct tutti_task *task, const struct tutti_error *failure)
{
    (void)failure;
    free(((struct deferred_call *)task)->context);
}

tutti_status tutti_group_defer(tutti_comm *comm, tutti_status (*run)(void *context), void *context)
{
    struct tutti_error error;
    struct deferred_call *call = malloc(sizeof *call);
    tutti_status status =
        call == NULL  ? TUTTI_FAIL_MEMORY(&error)
        : run == NULL ? TUTTI_FAIL(&error, TUTTI_ERROR_ARGUMENT, "run is NULL, expected a function")
                      : tutti_comm_enter(comm, &error);
    if (status != TUTTI_OK) {
        free(call);
        free(context);
        return tutti_group_report(status, &error);
    }
    *call = (struct deferred_call){
        {.comm = comm, .run = run_deferred, .finish = free_context}, run, context};
    return tutti_group_report(tutti_group_add_task(&call->task, &error), &error);
}

static tutti_status allocate(struct tutti_domain *domain, size_t bytes, void **metadata,
                             struct tutti_error *error)
{
    struct tutti_pool_block *block;
    TUTTI_TRY(tutti_check_given("metadata", (void *)metadata, error));
    if (bytes == 0 || bytes > METADATA_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "bytes is %zu, expected 1 to %d", bytes,
                          METADATA_LIMIT);
    }
    TUTTI_CONTEXT_GUARD(tutti_device_enter_relaxed(domain->device));
    TUTTI_TRY(tutti_pool_take(&domain->device->local, bytes, &block, error));
    pthread_mutex_lock(&domain->resources.lock);
    block->next = domain->metadata;
    domain->metadata = block;
    pthread_mutex_unlock(&domain->resources.lock);
    *metadata = block->memory;
    return tutti_device_clear(domain->device, block->memory, bytes, error);
}

tutti_status tutti_metadata_allocate(tutti_comm *comm, size_t bytes, void **metadata)
{
    struct tutti_error error;
    return tutti_report(
        TUTTI_ENTERED(comm, &error, allocate(&comm->domain, bytes, metadata, &error)), &error);
}

static tutti_status copy(const struct tutti_device *device, void *to, const void *from,
                         size_t bytes, struct tutti_error *error)
{
    TUTTI_TRY(tutti_check_given("to", to, error));
    TUTTI_TRY(tutti_check_given("from", from, error));
    TUTTI_CONTEXT_GUARD(tutti_device_enter_relaxed(device));
    return tutti_device_copy(device, to, from, bytes, error);
}

tutti_status tutti_metadata_write(tutti_comm *comm, void *to, const void *from, size_t bytes)
{
    struct tutti_error error;
    return tutti_report(
        TUTTI_ENTERED(comm, &error, copy(comm->domain.device, to, from, bytes, &error)), &error);
}
