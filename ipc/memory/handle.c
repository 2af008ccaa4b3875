/* Tells VMM memory from cudaMalloc memory, and maps either into a peer. */
#include "ipc/memory/handle.h"

#include "base/system.h"

struct tutti_handle tutti_handle_of_segment(const struct tutti_segment *segment, size_t offset,
                                            size_t bytes)
{
    return (struct tutti_handle){.kind = TUTTI_SHARED_SEGMENT,
                                 .allocation_bytes = segment->bytes,
                                 .offset = offset,
                                 .bytes = bytes};
}

tutti_status tutti_handle_of_gpu_memory(struct tutti_handle *handle, struct tutti_segment *segment,
                                        int device, const char *memory, size_t bytes,
                                        struct tutti_error *error)
{
    CUcontext context;
    CUdeviceptr base;
    size_t size;
    char *start;
    if (tutti_segment_retain(segment, device, memory, &start, error) == TUTTI_OK) {
        *handle = tutti_handle_of_segment(segment, (size_t)(memory - start), bytes);
        return TUTTI_OK;
    }
    TUTTI_TRY_CUDA(error, cuMemGetAddressRange, &base, &size, (CUdeviceptr)memory);
    TUTTI_TRY_CUDA(error, cuCtxGetCurrent, &context);
    *handle = (struct tutti_handle){.kind = TUTTI_SHARED_IPC,
                                    .allocation_bytes = size,
                                    .offset = (CUdeviceptr)memory - base,
                                    .bytes = bytes,
                                    .process = tutti_process_identity(),
                                    .address = (uintptr_t)memory,
                                    .context = (uintptr_t)context};
    return TUTTI_CUDA(error, cuIpcGetMemHandle, &handle->ipc, base);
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
    if (handle->bytes > handle->allocation_bytes - handle->offset) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it spans more than one allocation");
    }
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
