/*
 * The CUDA driver, loaded at run time so that the library also loads where there is none. Any
 * thread may load it, and may use the table of functions afterwards.
 */
#pragma once

#include "base/cuda_release.h"
#include "base/library.h"

/* All that the library, its tools and its tests call. */
#define TUTTI_CUDA_FUNCTIONS(X)          \
    X(cuCtxEnablePeerAccess)             \
    X(cuCtxGetCurrent)                   \
    X(cuCtxGetDevice)                    \
    X(cuCtxGetId)                        \
    X(cuCtxPopCurrent)                   \
    X(cuCtxPushCurrent)                  \
    X(cuCtxSetCurrent)                   \
    X(cuCtxSynchronize)                  \
    X(cuDeviceCanAccessPeer)             \
    X(cuDeviceGet)                       \
    X(cuDeviceGetAttribute)              \
    X(cuDeviceGetCount)                  \
    X(cuDeviceGetName)                   \
    X(cuDeviceGetUuid)                   \
    X(cuDevicePrimaryCtxRetain)          \
    X(cuDriverGetVersion)                \
    X(cuEventCreate)                     \
    X(cuEventDestroy)                    \
    X(cuEventElapsedTime)                \
    X(cuEventQuery)                      \
    X(cuEventRecord)                     \
    X(cuFuncSetAttribute)                \
    X(cuFuncLoad)                        \
    X(cuGetErrorName)                    \
    X(cuGraphAddDependencies)            \
    X(cuGraphAddEventRecordNode)         \
    X(cuGraphDestroy)                    \
    X(cuGraphExecDestroy)                \
    X(cuGraphInstantiateWithFlags)       \
    X(cuGraphLaunch)                     \
    X(cuGraphRemoveDependencies)         \
    X(cuGraphRetainUserObject)           \
    X(cuInit)                            \
    X(cuIpcCloseMemHandle)               \
    X(cuIpcGetMemHandle)                 \
    X(cuIpcOpenMemHandle)                \
    X(cuLaunchKernelEx)                  \
    X(cuMemAddressFree)                  \
    X(cuMemAddressReserve)               \
    X(cuMemAlloc)                        \
    X(cuMemCreate)                       \
    X(cuMemExportToShareableHandle)      \
    X(cuMemFree)                         \
    X(cuMemGetAddressRange)              \
    X(cuMemGetAllocationGranularity)     \
    X(cuMemGetHandleForAddressRange)     \
    X(cuMemGetInfo)                      \
    X(cuMemHostAlloc)                    \
    X(cuMemHostGetDevicePointer)         \
    X(cuMemHostRegister)                 \
    X(cuMemHostUnregister)               \
    X(cuMemImportFromShareableHandle)    \
    X(cuMemMap)                          \
    X(cuMemRelease)                      \
    X(cuMemRetainAllocationHandle)       \
    X(cuMemSetAccess)                    \
    X(cuMemUnmap)                        \
    X(cuMemcpyAsync)                     \
    X(cuMemsetD8Async)                   \
    X(cuModuleGetFunction)               \
    X(cuModuleLoadData)                  \
    X(cuMulticastAddDevice)              \
    X(cuMulticastBindMem)                \
    X(cuMulticastCreate)                 \
    X(cuMulticastGetGranularity)         \
    X(cuMulticastUnbind)                 \
    X(cuPointerGetAttributes)            \
    X(cuStreamBatchMemOp)                \
    X(cuStreamBeginCapture)              \
    X(cuStreamCreate)                    \
    X(cuStreamCreateWithPriority)        \
    X(cuStreamDestroy)                   \
    X(cuStreamEndCapture)                \
    X(cuStreamGetCaptureInfo)            \
    X(cuStreamGetId)                     \
    X(cuStreamQuery)                     \
    X(cuStreamSynchronize)               \
    X(cuStreamUpdateCaptureDependencies) \
    X(cuStreamWaitEvent)                 \
    X(cuThreadExchangeStreamCaptureMode) \
    X(cuUserObjectCreate)                \
    X(cuUserObjectRelease)

struct tutti_cuda {
    TUTTI_CUDA_FUNCTIONS(TUTTI_FUNCTION_POINTER)
};

/* Filled in by tutti_cuda_load. */
extern struct tutti_cuda tutti_cuda;

/* Loads and initialises the driver, once. A machine with no driver or no GPU is no error, unless
 * the settings insist on a GPU: `*wanted` is then false, as it is when they ask for the host. */
TUTTI_MUST_CHECK tutti_status tutti_cuda_load(bool *wanted, struct tutti_error *error);

void tutti_cuda_set_error(struct tutti_error *error, CUresult result, const char *function);

static inline tutti_status tutti_cuda_check(struct tutti_error *error, CUresult result,
                                            const char *function)
{
    if (result == CUDA_SUCCESS) {
        return TUTTI_OK;
    }
    tutti_cuda_set_error(error, result, function);
    return TUTTI_ERROR_CUDA;
}

/* These two work on a stream of the current context, and wait until it has finished. */
TUTTI_MUST_CHECK tutti_status tutti_cuda_copy(CUstream stream, void *to, const void *from,
                                              size_t bytes, struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_cuda_fill(CUstream stream, void *memory, unsigned char value,
                                              size_t bytes, struct tutti_error *error);

/* Calls the driver, and gives a tutti_status. */
#define TUTTI_CUDA(error, function, ...) \
    tutti_cuda_check(error, tutti_cuda.function(__VA_ARGS__), #function)

#define TUTTI_TRY_CUDA(error, function, ...) \
    TUTTI_TRY(tutti_cuda_check(error, tutti_cuda.function(__VA_ARGS__), #function))
