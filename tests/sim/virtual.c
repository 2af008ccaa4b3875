/* Virtual memory management: handles, reservations, mappings and access rights. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/driver.h"

/* The real driver crashes if one thread unmaps memory while another is exporting it. */
static const struct sim_memory *_Atomic being_exported;

static CUresult hand_out(struct sim_memory *memory, CUmemGenericAllocationHandle *handle)
{
    if (memory == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    sim_control.objects++;
    *handle = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

static bool is_valid(const CUmemAllocationProp *properties)
{
    return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           sim_gpu_of(properties->location.id) != SIM_HOST;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    SIM_CALL(SIM_ANY_THREAD);
    (void)option;
    *granularity = SIM_GRANULARITY;
    return is_valid(prop) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    SIM_CALL(SIM_ANY_THREAD);
    if (!is_valid(prop) || size == 0 || size % SIM_GRANULARITY != 0 || flags != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (prop->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) {
        return CUDA_ERROR_NOT_PERMITTED; /* as without an IMEX channel */
    }
    struct sim_header header = {.bytes = size,
                                .is_rdma_capable = prop->allocFlags.gpuDirectRDMACapable,
                                .gpu = sim_gpu_of(prop->location.id),
                                .shareable = prop->requestedHandleTypes &
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    return hand_out(sim_memory_create(header), handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_CALL(SIM_NEVER_FAILS);
    sim_control.objects--;
    sim_memory_release((struct sim_memory *)handle);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    SIM_CALL(SIM_ANY_THREAD);
    const struct sim_region *region = sim_region_at((uintptr_t)addr, false);
    if (region == NULL || region->kind != SIM_MAPPED) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    region->memory->references++;
    return hand_out(region->memory, handle);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                                CUmemGenericAllocationHandle handle)
{
    SIM_CALL(SIM_ANY_THREAD);
    const struct sim_header *header = ((struct sim_memory *)handle)->header;
    *prop = (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .requestedHandleTypes =
                                      header->shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                        : CU_MEM_HANDLE_TYPE_NONE,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, header->gpu},
                                  .allocFlags.gpuDirectRDMACapable = header->is_rdma_capable};
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    const struct sim_memory *memory = (struct sim_memory *)handle;
    if (atomic_exchange(&sim_control.delays_next_export, false)) {
        being_exported = memory;
        usleep(300000);
        being_exported = NULL;
    }
    SIM_CALL(SIM_ANY_THREAD);
    if (!memory->header->shareable || handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        flags != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *(int *)shareableHandle = fcntl(memory->descriptor, F_DUPFD, 0);
    return *(int *)shareableHandle >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

static bool drops_writes_to(int gpu)
{
    CUcontext writer = sim_current();
    return sim_control.drops_peer_writes ||
           (writer != NULL &&
            sim_fault_is("drops", (char[]){(char)('0' + writer->gpu), '>', (char)('0' + gpu), 0}));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    SIM_CALL(SIM_ANY_THREAD);
    struct sim_memory *memory = shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                    ? sim_hold(sim_memory_open((int)(intptr_t)osHandle))
                                    : NULL;
    if (memory != NULL && !memory->header->is_multicast && drops_writes_to(memory->header->gpu)) {
        SIM_REQUIRE(mmap(memory->data, memory->header->bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
                    "out of memory");
    }
    return memory != NULL ? hand_out(memory, handle) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    SIM_CALL(SIM_ANY_THREAD);
    (void)addr; /* only a hint */
    if (size == 0 || size % SIM_GRANULARITY != 0 || (alignment & (alignment - 1)) != 0 ||
        flags != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *ptr = sim_reserve_addresses(size, alignment > SIM_GRANULARITY ? alignment : SIM_GRANULARITY);
    sim_region_add(
        (struct sim_region){.kind = SIM_RESERVED, .start = *ptr, .bytes = size, .gpu = SIM_HOST});
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    SIM_CALL(SIM_NEVER_FAILS);
    struct sim_region *range = sim_region_at(ptr, true);
    SIM_REQUIRE(range != NULL && range->start == ptr && range->bytes == size &&
                    sim_is_unmapped(ptr, size),
                "%#llx is not a whole reservation with nothing mapped", ptr);
    sim_free_addresses(ptr, size);
    sim_region_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    SIM_CALL(SIM_ANY_THREAD);
    struct sim_memory *memory = (struct sim_memory *)handle;
    const struct sim_header *header = memory->header;
    const struct sim_region *range = sim_region_at(ptr, true);
    if (range == NULL || size > range->start + range->bytes - ptr || ptr % SIM_GRANULARITY != 0 ||
        size != header->bytes || offset != 0 || flags != 0 || !sim_is_unmapped(ptr, size)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    SIM_REQUIRE(!header->is_multicast ||
                    (unsigned)__builtin_popcount(header->added) == header->members,
                "a multicast object was mapped before all its devices were added");
    memory->references++;
    sim_region_add((struct sim_region){.kind = SIM_MAPPED,
                                       .start = ptr,
                                       .bytes = size,
                                       .data = header->is_multicast ? NULL : memory->data,
                                       .memory = memory,
                                       .gpu = header->gpu});
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    SIM_CALL(SIM_NEVER_FAILS);
    for (CUdeviceptr end = ptr + size; ptr < end;) {
        struct sim_region *region = sim_region_at(ptr, false);
        SIM_REQUIRE(region != NULL && region->kind == SIM_MAPPED && region->start == ptr &&
                        region->bytes <= end - ptr,
                    "%#llx is not the start of a whole mapping", ptr);
        SIM_REQUIRE(region->memory != being_exported, "%#llx is being exported", ptr);
        ptr += region->bytes;
        sim_region_remove(region);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    SIM_CALL(SIM_ANY_THREAD);
    int gpu = sim_gpu_of(desc->location.id);
    SIM_REQUIRE(count == 1 && desc->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                "such access is not simulated");
    for (CUdeviceptr end = ptr + size; ptr < end;) {
        struct sim_region *region = sim_region_at(ptr, false);
        if (region == NULL || region->kind != SIM_MAPPED || region->start != ptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        const struct sim_header *header = region->memory->header;
        if (gpu == SIM_HOST ||
            !(header->is_multicast ? header->added >> gpu & 1 : sim_reaches(gpu, header->gpu))) {
            return CUDA_ERROR_INVALID_DEVICE;
        }
        region->granted |= 1U << gpu;
        ptr += region->bytes;
    }
    sim_region_epoch++;
    return CUDA_SUCCESS;
}
