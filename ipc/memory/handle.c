/* Tells VMM memory from cudaMalloc memory, and maps either into a peer. */
#include "ipc/memory/handle.h"

#include "base/system.h"

static tutti_status locate(struct tutti_handle *handle, size_t allocation_bytes, size_t offset,
                           size_t bytes, struct tutti_error *error)
{
    handle->allocation_bytes = allocation_bytes;
    handle->offset = offset;
    handle->bytes = bytes;
    return bytes <= allocation_bytes - offset
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it spans more than one allocation");
}

tutti_status tutti_handle_of_segment(struct tutti_handle *handle,
                                     const struct tutti_segment *segment, size_t offset,
                                     size_t bytes, struct tutti_error *error)
{
    TUTTI_TRY(locate(handle, segment->bytes, offset, bytes, error));
    handle->kind = TUTTI_SHARED_SEGMENT;
    return TUTTI_OK;
}

tutti_status tutti_handle_of_gpu_memory(struct tutti_handle *handle, struct tutti_segment *segment,
                                        int device, const char *memory, size_t bytes,
                                        struct tutti_error *error)
{
    CUmemGenericAllocationHandle allocation;
    CUcontext context;
    CUdeviceptr base;
    size_t size;
    TUTTI_TRY_CUDA(error, cuMemGetAddressRange, &base, &size, (CUdeviceptr)memory);
    size_t offset = (CUdeviceptr)memory - base;
    if (tutti_cuda.cuMemRetainAllocationHandle(&allocation, (void *)base) == CUDA_SUCCESS) {
        *segment = (struct tutti_segment){.bytes = size, .device = device, .handle = allocation};
        return tutti_handle_of_segment(handle, segment, offset, bytes, error);
    }
    TUTTI_TRY(locate(handle, size, offset, bytes, error));
    TUTTI_TRY_CUDA(error, cuIpcGetMemHandle, &handle->ipc, base);
    TUTTI_TRY_CUDA(error, cuCtxGetCurrent, &context);
    handle->process = tutti_process_identity();
    handle->address = (uintptr_t)memory;
    handle->context = (uintptr_t)context;
    handle->kind = TUTTI_SHARED_IPC;
    return TUTTI_OK;
}

static tutti_status open_in_own_process(struct tutti_import *import,
                                        const struct tutti_handle *handle,
                                        struct tutti_error *error)
{
    CUcontext theirs = (CUcontext)handle->context;
    CUcontext ours;
    TUTTI_TRY_CUDA(error, cuCtxGetCurrent, &ours);
    CUresult result = ours == theirs ? CUDA_SUCCESS : tutti_cuda.cuCtxEnablePeerAccess(theirs, 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        TUTTI_TRY(tutti_cuda_check(error, result, "cuCtxEnablePeerAccess"));
    }
    import->address = (char *)handle->address;
    return TUTTI_OK;
}

tutti_status tutti_import_open(struct tutti_import *import, int device,
                               const struct tutti_handle *handle, int descriptor,
                               struct tutti_error *error)
{
    CUdeviceptr opened;
    import->bytes = handle->bytes;
    if (handle->kind == TUTTI_SHARED_SEGMENT) {
        TUTTI_TRY(
            tutti_mapping_reserve(&import->mapping, device, 1, handle->allocation_bytes, error));
        TUTTI_TRY(tutti_mapping_import(&import->mapping, 0, descriptor, error));
        import->address = import->mapping.base + handle->offset;
        return TUTTI_OK;
    }
    if (handle->process == tutti_process_identity()) {
        return open_in_own_process(import, handle, error);
    }
    TUTTI_TRY_CUDA(error, cuIpcOpenMemHandle, &opened, handle->ipc,
                   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    import->opened = opened;
    import->address = (char *)opened + handle->offset;
    return TUTTI_OK;
}

void tutti_import_close(struct tutti_import *import)
{
    tutti_mapping_release(&import->mapping);
    if (import->opened != 0) {
        tutti_cuda.cuIpcCloseMemHandle(import->opened);
    }
    *import = (struct tutti_import){0};
}
