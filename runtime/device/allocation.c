#include "runtime/device/allocation.h"

#include <math.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/descriptors.h"
#include "base/system.h"
#include "runtime/comm/destroy.h"
#include "runtime/comm/report.h"
#include "runtime/device/reaper.h"
#include "runtime/launch/arguments.h"

struct allocation {
    struct tutti_deferred deferred_free;
    struct tutti_device *device;
    struct tutti_segment segment;
    struct tutti_mapping mapping;
    uint64_t serial;
    uint64_t process; /* that made it */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations; /* a tree for tsearch(3) */
static atomic_uint_fast64_t serials;

static void lock_allocations(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_allocations(void)
{
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
    pthread_atfork(lock_allocations, unlock_allocations, unlock_allocations);
}

/* An allocation equals any that starts inside it. */
static int compare_addresses(const void *key, const void *member)
{
    const struct tutti_mapping *mapping = &((const struct allocation *)member)->mapping;
    uintptr_t address = (uintptr_t)((const struct allocation *)key)->mapping.base;
    return address < (uintptr_t)mapping->base
               ? -1
               : address - (uintptr_t)mapping->base >= mapping->part_bytes;
}

/* Under the lock. NULL if there is none. */
static struct allocation *allocation_around(const void *address)
{
    struct allocation key = {.mapping.base = (char *)address};
    struct allocation **found = tfind(&key, &allocations, compare_addresses);
    return found != NULL ? *found : NULL;
}

uint64_t tutti_memory_serial(const void *address)
{
    if (serials == 0) {
        return 0;
    }
    pthread_mutex_lock(&lock);
    const struct allocation *found = allocation_around(address);
    uint64_t serial = found != NULL ? found->serial : 0;
    pthread_mutex_unlock(&lock);
    return serial;
}

tutti_status tutti_memory_find(const void *address, char **base, struct tutti_segment *segment,
                               struct tutti_error *error)
{
    tutti_status status;
    pthread_mutex_lock(&lock);
    const struct allocation *found = allocation_around(address);
    if (found == NULL || found->segment.device != TUTTI_HOST) {
        status = TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it is not from tutti_memory_allocate");
    } else {
        *base = found->mapping.base;
        status = tutti_segment_import(segment, TUTTI_HOST, found->segment.bytes,
                                      found->segment.shared.descriptor, error);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* Programs expect the other GPUs of the process to reach this memory too, where they can. */
static void grant_peers(const struct tutti_mapping *mapping)
{
    struct tutti_error ignored;
    int count = 0;
    tutti_cuda.cuDeviceGetCount(&count);
    for (int peer = 0; peer < count; peer++) {
        int reaches = 0;
        if (peer != mapping->device) {
            tutti_cuda.cuDeviceCanAccessPeer(&reaches, peer, mapping->device);
        }
        if (reaches && tutti_mapping_grant(mapping, peer, &ignored) != TUTTI_OK) {
            continue;
        }
    }
}

static void release(struct allocation *allocation)
{
    struct tutti_context_scope scope = tutti_device_enter_relaxed(allocation->device);
    tutti_mapping_release(&allocation->mapping);
    tutti_segment_release(&allocation->segment);
    tutti_device_leave(scope);
    free(allocation);
}

static tutti_status allocate(void **memory, size_t bytes, struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct tutti_device *device;
    pthread_once(&once, watch_forks);
    tutti_fill_standard_descriptors();
    TUTTI_TRY(tutti_check_given("memory", (void *)memory, error));
    if (bytes > TUTTI_BYTES_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "size is %zu, expected at most 2^48", bytes);
    }
    if (bytes == 0) {
        *memory = NULL;
        return TUTTI_OK;
    }
    TUTTI_TRY(tutti_device_choose(-1, &device, error));
    struct allocation *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    made->device = device;
    struct tutti_context_scope scope = tutti_device_enter_relaxed(device);
    tutti_status status =
        tutti_segment_allocate(&made->segment, &made->mapping, device->ordinal, bytes, error);
    if (status == TUTTI_OK && tutti_device_is_gpu(device)) {
        grant_peers(&made->mapping);
    }
    tutti_device_leave(scope);
    made->serial = ++serials;
    made->process = tutti_process_identity();
    pthread_mutex_lock(&lock);
    if (status == TUTTI_OK && tsearch(made, &allocations, compare_addresses) == NULL) {
        status = TUTTI_FAIL_MEMORY(error);
    }
    pthread_mutex_unlock(&lock);
    if (status != TUTTI_OK) {
        release(made);
        return status;
    }
    *memory = made->mapping.base;
    return TUTTI_OK;
}

tutti_status tutti_memory_allocate(void **memory, size_t bytes)
{
    struct tutti_error error;
    return tutti_report(allocate(memory, bytes, &error), &error);
}

static enum tutti_deferred_state free_later(struct tutti_deferred *deferred)
{
    if (tutti_await_destroyed(0) != TUTTI_WORK_ENDED) {
        return TUTTI_DEFERRED_AWAITS_USER;
    }
    release((struct allocation *)deferred);
    return TUTTI_DEFERRED_DONE;
}

tutti_status tutti_memory_free(void *memory)
{
    if (memory == NULL) {
        return TUTTI_OK;
    }
    pthread_mutex_lock(&lock);
    struct allocation *found = allocation_around(memory);
    found = found != NULL && found->mapping.base == memory ? found : NULL;
    if (found != NULL) {
        tdelete(found, &allocations, compare_addresses);
    }
    pthread_mutex_unlock(&lock);
    if (found == NULL) {
        return tutti_refuse(TUTTI_ERROR_ARGUMENT,
                            "memory is %p, expected a live result of tutti_memory_allocate or "
                            "ncclMemAlloc",
                            memory);
    }
    if (found->process != tutti_process_identity() && tutti_device_is_gpu(found->device)) {
        free(found); /* the GPU's memory is the parent's */
    } else if (tutti_await_destroyed(INFINITY) == TUTTI_WORK_ENDED) {
        release(found);
    } else {
        found->deferred_free.attempt = free_later;
        tutti_reaper_post(&found->deferred_free);
    }
    return TUTTI_OK;
}
