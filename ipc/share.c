#include "ipc/share.h"

#include "base/system.h"

static tutti_status locate(struct tutti_offer *offer, size_t allocation_bytes, size_t offset,
                           size_t bytes, struct tutti_error *error)
{
    offer->allocation_bytes = allocation_bytes;
    offer->offset = offset;
    offer->bytes = bytes;
    return bytes <= allocation_bytes - offset
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it spans more than one allocation");
}

tutti_status tutti_offer_segment(struct tutti_offer *offer, const struct tutti_segment *segment,
                                 size_t offset, size_t bytes, struct tutti_error *error)
{
    TUTTI_TRY(locate(offer, segment->bytes, offset, bytes, error));
    offer->kind = TUTTI_SHARED_SEGMENT;
    return TUTTI_OK;
}

tutti_status tutti_offer_gpu_memory(struct tutti_offer *offer, struct tutti_segment *segment,
                                    int device, const char *memory, size_t bytes,
                                    struct tutti_error *error)
{
    CUmemGenericAllocationHandle handle;
    CUcontext context;
    CUdeviceptr base;
    size_t size;
    TUTTI_TRY_CUDA(error, cuMemGetAddressRange, &base, &size, (CUdeviceptr)memory);
    size_t offset = (CUdeviceptr)memory - base;
    if (tutti_cuda.cuMemRetainAllocationHandle(&handle, (void *)base) == CUDA_SUCCESS) {
        *segment = (struct tutti_segment){size, device, {-1, NULL}, handle};
        return tutti_offer_segment(offer, segment, offset, bytes, error);
    }
    TUTTI_TRY(locate(offer, size, offset, bytes, error));
    TUTTI_TRY_CUDA(error, cuIpcGetMemHandle, &offer->handle, base);
    TUTTI_TRY_CUDA(error, cuCtxGetCurrent, &context);
    offer->process = tutti_process_identity();
    offer->address = (uintptr_t)memory;
    offer->context = (uintptr_t)context;
    offer->kind = TUTTI_SHARED_HANDLE;
    return TUTTI_OK;
}

static tutti_status open_in_own_process(struct tutti_share *share, const struct tutti_offer *offer,
                                        struct tutti_error *error)
{
    CUcontext theirs = (CUcontext)offer->context;
    CUcontext ours;
    TUTTI_TRY_CUDA(error, cuCtxGetCurrent, &ours);
    CUresult result = ours == theirs ? CUDA_SUCCESS : tutti_cuda.cuCtxEnablePeerAccess(theirs, 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        TUTTI_TRY(tutti_cuda_check(error, result, "cuCtxEnablePeerAccess"));
    }
    share->address = (char *)offer->address;
    return TUTTI_OK;
}

tutti_status tutti_share_open(struct tutti_share *share, int device,
                              const struct tutti_offer *offer, int descriptor,
                              struct tutti_error *error)
{
    CUdeviceptr opened;
    share->bytes = offer->bytes;
    if (offer->kind == TUTTI_SHARED_SEGMENT) {
        TUTTI_TRY(
            tutti_mapping_reserve(&share->mapping, device, 1, offer->allocation_bytes, error));
        TUTTI_TRY(tutti_mapping_import(&share->mapping, 0, descriptor, error));
        share->address = share->mapping.base + offer->offset;
        return TUTTI_OK;
    }
    if (offer->process == tutti_process_identity()) {
        return open_in_own_process(share, offer, error);
    }
    TUTTI_TRY_CUDA(error, cuIpcOpenMemHandle, &opened, offer->handle,
                   CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    share->opened = opened;
    share->address = (char *)opened + offer->offset;
    return TUTTI_OK;
}

void tutti_share_close(struct tutti_share *share)
{
    tutti_mapping_release(&share->mapping);
    if (share->opened != 0) {
        tutti_cuda.cuIpcCloseMemHandle(share->opened);
    }
    *share = (struct tutti_share){0};
}
