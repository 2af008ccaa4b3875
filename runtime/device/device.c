/* Finds or makes the device for a CUDA context, and loads the kernels into it. */
#include "runtime/device/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"

static struct tutti_device host = {
    .ordinal = TUTTI_HOST,
    .pinned = TUTTI_POOL_INIT(TUTTI_POOL_HOST),
    .lasting = TUTTI_POOL_INIT(TUTTI_POOL_HOST),
    .local = TUTTI_POOL_INIT(TUTTI_POOL_HOST),
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tutti_device *gpus;

static tutti_status choose_context(int wanted, CUcontext *context, CUdevice *ordinal,
                                   struct tutti_error *error)
{
    int count;
    TUTTI_TRY_CUDA(error, cuCtxGetCurrent, context);
    if (*context != NULL) {
        TUTTI_TRY_CUDA(error, cuCtxGetDevice, ordinal);
        if (wanted < 0 || wanted == *ordinal) {
            return TUTTI_OK;
        }
    }
    TUTTI_TRY_CUDA(error, cuDeviceGetCount, &count);
    if (wanted >= count) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "device is %d, expected 0 to %d", wanted,
                          count - 1);
    }
    TUTTI_TRY_CUDA(error, cuDeviceGet, ordinal, wanted < 0 ? 0 : wanted);
    return TUTTI_CUDA(error, cuDevicePrimaryCtxRetain, context, *ordinal);
}

tutti_status tutti_device_choose(int ordinal, struct tutti_device **device,
                                 struct tutti_error *error)
{
    struct tutti_device wanted = {
        .pinned = TUTTI_POOL_INIT(TUTTI_POOL_PINNED),
        .lasting = TUTTI_POOL_INIT(TUTTI_POOL_LASTING),
        .local = TUTTI_POOL_INIT(TUTTI_POOL_GPU),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    bool has_gpu;
    TUTTI_TRY(tutti_cuda_load(&has_gpu, error));
    if (!has_gpu) {
        *device = &host;
        return TUTTI_OK;
    }
    TUTTI_TRY(choose_context(ordinal, &wanted.context, &wanted.ordinal, error));
    /* A new context can get the address of one that was destroyed, but never its id. */
    TUTTI_TRY_CUDA(error, cuCtxGetId, wanted.context, &wanted.context_id);

    pthread_mutex_lock(&lock);
    struct tutti_device *found = gpus;
    while (found != NULL && found->context_id != wanted.context_id) {
        found = found->next;
    }
    struct tutti_device *made = found == NULL ? malloc(sizeof *made) : NULL;
    if (made != NULL) {
        *made = wanted;
        made->next = gpus;
        gpus = made;
        found = made;
    }
    pthread_mutex_unlock(&lock);
    if (found == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *device = found;
    return TUTTI_OK;
}

static tutti_status query(struct tutti_device *device, struct tutti_error *error)
{
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } wanted[] = {
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->processors},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &device->generation},
        {CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, &device->has_multicast},
        {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, &device->reaches_pageable},
    };
    for (size_t index = 0; index < TUTTI_COUNT(wanted); index++) {
        TUTTI_TRY_CUDA(error, cuDeviceGetAttribute, wanted[index].value, wanted[index].attribute,
                       device->ordinal);
    }
    if (device->generation < 8) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "GPU %d has compute capability %d.x, expected 8.0 or newer",
                          device->ordinal, device->generation);
    }
    return TUTTI_CUDA(error, cuDeviceGetUuid, &device->uuid, device->ordinal);
}

/* Each kernel is loaded now: a lazy load at its first launch would wait for running kernels, and
 * those may be waiting for that launch. */
static tutti_status load_kernels(struct tutti_device *device, struct tutti_error *error)
{
    static const char *const names[] = TUTTI_KERNEL_NAMES;
    CUmodule module;
    TUTTI_TRY_CUDA(error, cuModuleLoadData, &module, tutti_fatbin);
    for (int kernel = 0; kernel < TUTTI_KERNELS; kernel++) {
        TUTTI_TRY_CUDA(error, cuModuleGetFunction, &device->kernels[kernel], module, names[kernel]);
        TUTTI_TRY_CUDA(error, cuFuncLoad, device->kernels[kernel]);
        TUTTI_TRY_CUDA(error, cuFuncSetAttribute, device->kernels[kernel],
                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       (int)tutti_kernel_shared_bytes(kernel));
    }
    return TUTTI_OK;
}

static tutti_status prepare(struct tutti_device *device, struct tutti_error *error)
{
    TUTTI_TRY(query(device, error));
    TUTTI_TRY(load_kernels(device, error));
    return TUTTI_CUDA(error, cuStreamCreate, &device->stream, CU_STREAM_NON_BLOCKING);
}

tutti_status tutti_device_prepare(struct tutti_device *device, struct tutti_error *error)
{
    if (!tutti_device_is_gpu(device)) {
        return TUTTI_OK;
    }
    TUTTI_GUARD(&device->lock);
    tutti_status status = device->prepared ? TUTTI_OK : prepare(device, error);
    device->prepared = status == TUTTI_OK;
    return status;
}

struct tutti_context_scope tutti_device_enter(const struct tutti_device *device)
{
    struct tutti_context_scope scope = {.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current = NULL;
    if (tutti_device_is_gpu(device) &&
        (tutti_cuda.cuCtxGetCurrent(&current) != CUDA_SUCCESS || current != device->context)) {
        scope.pushed = tutti_cuda.cuCtxPushCurrent(device->context) == CUDA_SUCCESS;
    }
    return scope;
}

struct tutti_context_scope tutti_device_enter_relaxed(const struct tutti_device *device)
{
    struct tutti_context_scope scope = tutti_device_enter(device);
    scope.relaxed = tutti_device_is_gpu(device) &&
                    tutti_cuda.cuThreadExchangeStreamCaptureMode(&scope.mode) == CUDA_SUCCESS;
    return scope;
}

void tutti_device_leave(const struct tutti_context_scope *scope)
{
    CUcontext popped;
    if (scope->relaxed) {
        tutti_cuda.cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){scope->mode});
    }
    if (scope->pushed) {
        tutti_cuda.cuCtxPopCurrent(&popped);
    }
}

tutti_status tutti_device_copy(const struct tutti_device *device, void *to, const void *from,
                               size_t bytes, struct tutti_error *error)
{
    if (!tutti_device_is_gpu(device)) {
        memcpy(to, from, bytes);
        return TUTTI_OK;
    }
    return tutti_cuda_copy(device->stream, to, from, bytes, error);
}

tutti_status tutti_device_clear(const struct tutti_device *device, void *memory, size_t bytes,
                                struct tutti_error *error)
{
    if (!tutti_device_is_gpu(device)) {
        memset(memory, 0, bytes);
        return TUTTI_OK;
    }
    return tutti_cuda_fill(device->stream, memory, 0, bytes, error);
}
