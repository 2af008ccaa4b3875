/* Allocates shareable memory, and finds an allocation by any address inside it. */
#include "runtime/device/allocation.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/descriptors.h"
#include "base/system.h"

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
    const struct tutti_mapping *mapping = &((const struct tutti_allocation *)member)->mapping;
    uintptr_t address = (uintptr_t)((const struct tutti_allocation *)key)->mapping.base;
    return address < (uintptr_t)mapping->base
               ? -1
               : address - (uintptr_t)mapping->base >= mapping->part_bytes;
}

/* Under the lock. NULL if there is none. */
static struct tutti_allocation *allocation_around(const void *address)
{
    struct tutti_allocation key = {.mapping.base = (char *)address};
    struct tutti_allocation **found = tfind(&key, &allocations, compare_addresses);
    return found != NULL ? *found : NULL;
}

uint64_t tutti_allocation_serial(const void *address)
{
    if (serials == 0) {
        return 0;
    }
    TUTTI_GUARD(&lock);
    const struct tutti_allocation *found = allocation_around(address);
    return found != NULL ? found->serial : 0;
}

tutti_status tutti_allocation_find(const void *address, char **base, struct tutti_segment *segment,
                                   struct tutti_error *error)
{
    TUTTI_GUARD(&lock);
    const struct tutti_allocation *found = allocation_around(address);
    if (found == NULL || found->segment.device != TUTTI_HOST) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it is not from tutti_memory_allocate");
    }
    *base = found->mapping.base;
    return tutti_segment_import(segment, TUTTI_HOST, found->segment.bytes,
                                found->segment.shared.descriptor, error);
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
        if (reaches &&
            tutti_grant_access(mapping->base, mapping->part_bytes, peer, &ignored) != TUTTI_OK) {
            continue;
        }
    }
}

void tutti_allocation_destroy(struct tutti_allocation *allocation)
{
    struct tutti_context_scope scope = tutti_device_enter_relaxed(allocation->device);
    tutti_mapping_release(&allocation->mapping);
    tutti_segment_release(&allocation->segment);
    tutti_device_leave(&scope);
    free(allocation);
}

tutti_status tutti_allocation_create(void **memory, size_t bytes, struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct tutti_device *device;
    pthread_once(&once, watch_forks);
    tutti_fill_standard_descriptors();
    TUTTI_TRY(tutti_device_choose(-1, &device, error));
    struct tutti_allocation *made = calloc(1, sizeof *made);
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
    tutti_device_leave(&scope);
    made->serial = ++serials;
    made->process = tutti_process_identity();
    pthread_mutex_lock(&lock);
    if (status == TUTTI_OK && tsearch(made, &allocations, compare_addresses) == NULL) {
        status = TUTTI_FAIL_MEMORY(error);
    }
    pthread_mutex_unlock(&lock);
    if (status != TUTTI_OK) {
        tutti_allocation_destroy(made);
        return status;
    }
    *memory = made->mapping.base;
    return TUTTI_OK;
}

struct tutti_allocation *tutti_allocation_remove(const void *memory)
{
    TUTTI_GUARD(&lock);
    struct tutti_allocation *found = allocation_around(memory);
    found = found != NULL && found->mapping.base == memory ? found : NULL;
    if (found != NULL) {
        tdelete(found, &allocations, compare_addresses);
    }
    return found;
}
