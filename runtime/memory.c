#include "runtime/memory.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/arguments.h"
#include "runtime/report.h"

struct allocation {
    struct tutti_device *device;
    struct tutti_segment segment;
    struct tutti_mapping mapping;
    uint64_t serial;
    struct allocation *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static atomic_uint_fast64_t serials;

/* Under the lock. The place holds NULL if there is none. */
static struct allocation **place_of(const void *address)
{
    struct allocation **place = &allocations;
    while (*place != NULL &&
           (uintptr_t)address - (uintptr_t)(*place)->mapping.base >= (*place)->segment.bytes) {
        place = &(*place)->next;
    }
    return place;
}

uint64_t tutti_memory_serial(const void *address)
{
    if (serials == 0) {
        return 0;
    }
    pthread_mutex_lock(&lock);
    const struct allocation *found = *place_of(address);
    uint64_t serial = found != NULL ? found->serial : 0;
    pthread_mutex_unlock(&lock);
    return serial;
}

tutti_status tutti_memory_find(const void *address, char **base, struct tutti_segment *segment,
                               struct tutti_error *error)
{
    tutti_status status;
    pthread_mutex_lock(&lock);
    const struct allocation *found = *place_of(address);
    if (found == NULL || found->segment.device != TUTTI_HOST) {
        status = TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it is not from tutti_memory_allocate");
    } else {
        *base = found->mapping.base;
        status = tutti_segment_import(segment, TUTTI_HOST, found->segment.bytes,
                                      found->segment.memfd, error);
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
    struct tutti_visit visit = tutti_device_enter_relaxed(allocation->device);
    tutti_mapping_release(&allocation->mapping);
    tutti_segment_release(&allocation->segment);
    tutti_device_leave(visit);
    free(allocation);
}

static tutti_status allocate(void **memory, size_t bytes, struct tutti_error *error)
{
    struct tutti_device *device;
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
    struct tutti_visit visit = tutti_device_enter_relaxed(device);
    tutti_status status =
        tutti_segment_allocate(&made->segment, &made->mapping, device->ordinal, bytes, error);
    if (status == TUTTI_OK && tutti_device_is_gpu(device)) {
        grant_peers(&made->mapping);
    }
    tutti_device_leave(visit);
    if (status != TUTTI_OK) {
        release(made);
        return status;
    }
    *memory = made->mapping.base;
    pthread_mutex_lock(&lock);
    made->serial = ++serials;
    made->next = allocations;
    allocations = made;
    pthread_mutex_unlock(&lock);
    return TUTTI_OK;
}

tutti_status tutti_memory_allocate(void **memory, size_t bytes)
{
    struct tutti_error error;
    return tutti_report(allocate(memory, bytes, &error), &error);
}

tutti_status tutti_memory_free(void *memory)
{
    if (memory == NULL) {
        return TUTTI_OK;
    }
    pthread_mutex_lock(&lock);
    struct allocation **place = place_of(memory);
    struct allocation *found = *place != NULL && (*place)->mapping.base == memory ? *place : NULL;
    if (found != NULL) {
        *place = found->next;
    }
    pthread_mutex_unlock(&lock);
    if (found == NULL) {
        return tutti_refuse(TUTTI_ERROR_ARGUMENT,
                            "memory is %p, expected a live result of tutti_memory_allocate or "
                            "ncclMemAlloc",
                            memory);
    }
    release(found);
    return TUTTI_OK;
}
