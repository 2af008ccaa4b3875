/*
 * Host memory that another process can map, given its descriptor. The struct owns the descriptor.
 * Any thread may call.
 */
#pragma once

#include "base/error.h"

struct tutti_shared_memory {
    int descriptor;
    void *attachment; /* keeps a System V segment alive; NULL for a memory file */
};

/* Whether `ulimit -f` allows a file of that size. It applies to memory files too. */
bool tutti_file_may_have(size_t bytes);

TUTTI_MUST_CHECK tutti_status tutti_shared_memory_create(struct tutti_shared_memory *memory,
                                                         size_t bytes, struct tutti_error *error);

/* Maps all of it in place of what is at that address. Its creator must still have or map it. */
TUTTI_MUST_CHECK tutti_status tutti_shared_memory_map(int descriptor, void *address, size_t bytes,
                                                      struct tutti_error *error);

void tutti_shared_memory_release(struct tutti_shared_memory *memory);
