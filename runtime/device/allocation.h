/* The memory that tutti_memory_allocate has handed out, which peers can map. One table serves the
 * whole process, and any thread may call. */
#pragma once

#include "runtime/device/device.h"
#include "runtime/device/reaper.h"

struct tutti_allocation {
    struct tutti_deferred deferred_free;
    struct tutti_device *device;
    struct tutti_segment segment;
    struct tutti_mapping mapping;
    uint64_t serial;
    uint64_t process; /* that made it */
};

/* Allocates on the calling thread's device, and adds the memory to the table. */
TUTTI_MUST_CHECK tutti_status tutti_allocation_create(void **memory, size_t bytes,
                                                      struct tutti_error *error);

/* Takes the allocation that starts at that address out of the table. NULL if there is none. */
struct tutti_allocation *tutti_allocation_remove(const void *memory);

void tutti_allocation_destroy(struct tutti_allocation *allocation);

/* A number that no other allocation has had, or 0 if the address is in none. */
uint64_t tutti_allocation_serial(const void *address);

/* Finds the allocation around a host address. The caller releases the copy of its segment. */
TUTTI_MUST_CHECK tutti_status tutti_allocation_find(const void *address, char **base,
                                                    struct tutti_segment *segment,
                                                    struct tutti_error *error);
