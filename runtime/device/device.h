/* Where a rank runs: one CUDA context, or the host. A device is shared by all the communicators on
 * it and lasts as long as the process, like the module that is loaded into it. Any thread may
 * call. "Entered" means that the calling thread is between tutti_device_enter and _leave. */
#pragma once

#include <pthread.h>

#include "ipc/memory/segment.h"
#include "kernels/abi/entries.h"
#include "runtime/device/pool.h"

struct tutti_device {
    int ordinal; /* or TUTTI_HOST */
    CUcontext context;
    unsigned long long context_id;

    /* Set by tutti_device_prepare. */
    CUfunction kernels[TUTTI_KERNELS];
    CUstream stream; /* for the library's own copies */
    CUuuid uuid;
    int processors;
    int generation; /* the major compute capability */
    int has_multicast;
    int reaches_pageable;

    struct tutti_pool pinned;
    struct tutti_pool lasting;
    struct tutti_pool local;
    pthread_mutex_t lock;
    bool prepared;
    struct tutti_device *next;
};

static inline bool tutti_device_is_gpu(const struct tutti_device *device)
{
    return device->ordinal != TUTTI_HOST;
}

/* The device that a tutti_config names, as seen from the calling thread. */
TUTTI_MUST_CHECK tutti_status tutti_device_choose(int ordinal, struct tutti_device **device,
                                                  struct tutti_error *error);

/* Loads the kernels, the first time. The device must have been entered. */
TUTTI_MUST_CHECK tutti_status tutti_device_prepare(struct tutti_device *device,
                                                   struct tutti_error *error);

/* What entering a device has changed on the calling thread. */
struct tutti_context_scope {
    bool pushed;
    bool relaxed;
    CUstreamCaptureMode mode;
};

/* Makes the device's context current. If that fails, so does the next driver call. */
struct tutti_context_scope tutti_device_enter(const struct tutti_device *device);

/* The same, for calls that allocate or wait: it keeps them from spoiling a graph capture that is
 * going on anywhere in the process. */
struct tutti_context_scope tutti_device_enter_relaxed(const struct tutti_device *device);

void tutti_device_leave(const struct tutti_context_scope *scope);

/* Takes the result of entering a device, and leaves the device at the end of the enclosing block.
 */
#define TUTTI_CONTEXT_GUARD(scope) \
    struct tutti_context_scope scope_ __attribute__((cleanup(tutti_device_leave), unused)) = (scope)

/* Both are complete when they return. */
TUTTI_MUST_CHECK tutti_status tutti_device_copy(const struct tutti_device *device, void *to,
                                                const void *from, size_t bytes,
                                                struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_device_clear(const struct tutti_device *device, void *memory,
                                                 size_t bytes, struct tutti_error *error);
