/* Registers the depot with the NIC, and moves it to the GPU for GPUDirect RDMA. */
#include "runtime/net/depot.h"

#include "base/descriptors.h"

tutti_status tutti_depot_register(struct tutti_depot *depot, const struct tutti_nic_port *nic,
                                  struct tutti_error *error)
{
    const struct tutti_pool_block *block = depot->block;
    int descriptor = -1;
    if (depot->is_on_gpu) {
        TUTTI_TRY_CUDA(error, cuMemGetHandleForAddressRange, &descriptor,
                       (CUdeviceptr)block->memory, block->bytes,
                       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    }
    tutti_status status = tutti_nic_register_depot(nic, block->memory, block->bytes, descriptor,
                                                   &depot->region, error);
    tutti_close(&descriptor);
    return status;
}

void tutti_depot_deregister(struct tutti_depot *depot)
{
    tutti_nic_deregister(depot->region);
    depot->region = NULL;
}

tutti_status tutti_depot_move_to_gpu(struct tutti_depot *depot, struct tutti_device *device,
                                     const struct tutti_nic_port *nic, struct tutti_error *error)
{
    int ordering;
    if (depot->region == NULL || !tutti_device_is_gpu(device)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it needs a GPU and RDMA");
    }
    TUTTI_TRY_CUDA(error, cuDeviceGetAttribute, &ordering,
                   CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, device->ordinal);
    struct tutti_depot moved = {.is_on_gpu = true,
                                .needs_flush = ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER};
    TUTTI_TRY(tutti_pool_take(&device->local, depot->block->bytes, &moved.block, error));
    if (tutti_depot_register(&moved, nic, error) != TUTTI_OK) {
        tutti_depot_release(&moved, device);
        return error->status;
    }
    tutti_depot_release(depot, device);
    *depot = moved;
    return TUTTI_OK;
}

void tutti_depot_release(struct tutti_depot *depot, struct tutti_device *device)
{
    tutti_depot_deregister(depot);
    tutti_pool_give(depot->is_on_gpu ? &device->local : &device->pinned, depot->block);
}
