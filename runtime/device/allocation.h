/* The memory that tutti_memory_allocate has handed out. */
#pragma once

#include "ipc/memory/segment.h"

/* A number that no other allocation has had, or 0 if the address is in none. */
uint64_t tutti_memory_serial(const void *address);

/* The allocation around a host address. The segment is a copy, which the caller releases. */
TUTTI_MUST_CHECK tutti_status tutti_memory_find(const void *address, char **base,
                                                struct tutti_segment *segment,
                                                struct tutti_error *error);
