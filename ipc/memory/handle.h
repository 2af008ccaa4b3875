/*
 * Shares memory that the user allocated. The owner makes a handle, and a peer imports it: VMM
 * memory and memfds by descriptor, and cudaMalloc memory by CUDA IPC. A handle is a plain value; an
 * import owns its mapping. Any thread may call, with a current context for GPU memory.
 */
#pragma once

#include "ipc/memory/segment.h"

enum tutti_handle_kind {
    TUTTI_NOT_SHARED,
    TUTTI_SHARED_SEGMENT,
    TUTTI_SHARED_IPC,
};

/* What a peer needs to map the memory, beside a segment's descriptor. */
struct tutti_handle {
    uint64_t kind;
    uint64_t allocation_bytes; /* of the one in which the memory starts */
    uint64_t offset;           /* of the memory in its allocation */
    uint64_t bytes;
    uint64_t process; /* the owner's tutti_process_identity */
    uint64_t address; /* these two serve a peer in the same process, which cannot open the handle */
    uint64_t context;
    CUipcMemHandle ipc;
};

/* A peer's memory. It starts zeroed. */
struct tutti_import {
    char *address;
    struct tutti_mapping mapping;
    CUdeviceptr opened; /* by CUDA IPC, or 0 */
};

/* If the memory is in a segment, the caller gets a reference to that, to release. */
TUTTI_MUST_CHECK tutti_status tutti_handle_of_gpu_memory(struct tutti_handle *handle,
                                                         struct tutti_segment *segment, int device,
                                                         const char *memory, size_t bytes,
                                                         struct tutti_error *error);

struct tutti_handle tutti_handle_of_segment(const struct tutti_segment *segment, size_t offset,
                                            size_t bytes);

/* Maps a peer's memory by itself. It must lie in one allocation. */
TUTTI_MUST_CHECK tutti_status tutti_import_open(struct tutti_import *import, int device,
                                                const struct tutti_handle *handle, int descriptor,
                                                struct tutti_error *error);

void tutti_import_close(struct tutti_import *import);
