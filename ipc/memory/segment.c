/*
 * Segments and mappings, by the driver's virtual memory calls or by their equivalents on the host.
 */
#include "ipc/memory/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/system.h"

#define SHAREABLE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static CUmemAllocationProp properties_for(int device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = SHAREABLE,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

tutti_status tutti_segment_granularity(int device, size_t *bytes, struct tutti_error *error)
{
    CUmemAllocationProp properties = properties_for(device);
    if (device == TUTTI_HOST) {
        *bytes = (size_t)sysconf(_SC_PAGESIZE);
        return TUTTI_OK;
    }
    return TUTTI_CUDA(error, cuMemGetAllocationGranularity, bytes, &properties,
                      CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static tutti_status create_on_gpu(struct tutti_segment *segment,
                                  const CUmemAllocationProp *properties, size_t bytes,
                                  struct tutti_error *error)
{
    struct tutti_segment made = {.bytes = bytes, .device = properties->location.id};
    if (TUTTI_CUDA(error, cuMemCreate, &made.handle, bytes, properties, 0) != TUTTI_OK) {
        return tutti_error_explain(error, "allocating %zu bytes on GPU %d", bytes, made.device);
    }
    *segment = made;
    return TUTTI_OK;
}

tutti_status tutti_segment_create(struct tutti_segment *segment, int device, size_t bytes,
                                  struct tutti_error *error)
{
    struct tutti_segment made = {.bytes = bytes, .device = device};
    CUmemAllocationProp properties = properties_for(device);
    if (device != TUTTI_HOST) {
        return create_on_gpu(segment, &properties, bytes, error);
    }
    TUTTI_TRY(tutti_shared_memory_create(&made.shared, bytes, error));
    *segment = made;
    return TUTTI_OK;
}

tutti_status tutti_segment_retain(struct tutti_segment *segment, int device, const char *address,
                                  char **start, struct tutti_error *error)
{
    struct tutti_segment found = {.device = device};
    CUdeviceptr base;
    TUTTI_TRY_CUDA(error, cuMemGetAddressRange, &base, &found.bytes, (CUdeviceptr)address);
    TUTTI_TRY_CUDA(error, cuMemRetainAllocationHandle, &found.handle, (void *)base);
    *start = (char *)base;
    *segment = found;
    return TUTTI_OK;
}

static tutti_status duplicate(int original, int *copy, struct tutti_error *error)
{
    *copy = fcntl(original, F_DUPFD_CLOEXEC, 0);
    return *copy >= 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "copying a memory descriptor");
}

tutti_status tutti_segment_export(const struct tutti_segment *segment, int *descriptor,
                                  struct tutti_error *error)
{
    int exported;
    if (segment->device == TUTTI_HOST) {
        return duplicate(segment->shared.descriptor, descriptor, error);
    }
    TUTTI_TRY_CUDA(error, cuMemExportToShareableHandle, &exported, segment->handle, SHAREABLE, 0);
    fcntl(exported, F_SETFD, FD_CLOEXEC);
    *descriptor = exported;
    return TUTTI_OK;
}

tutti_status tutti_segment_import(struct tutti_segment *segment, int device, size_t bytes,
                                  int descriptor, struct tutti_error *error)
{
    struct tutti_segment made = {.bytes = bytes, .device = device};
    if (device == TUTTI_HOST) {
        TUTTI_TRY(duplicate(descriptor, &made.shared.descriptor, error));
    } else {
        TUTTI_TRY_CUDA(error, cuMemImportFromShareableHandle, &made.handle,
                       (void *)(intptr_t)descriptor, SHAREABLE);
    }
    *segment = made;
    return TUTTI_OK;
}

void tutti_segment_release(struct tutti_segment *segment)
{
    if (segment->bytes > 0 && segment->device == TUTTI_HOST) {
        tutti_shared_memory_release(&segment->shared);
    } else if (segment->bytes > 0) {
        tutti_cuda.cuMemRelease(segment->handle);
    }
    *segment = (struct tutti_segment){0};
}

tutti_status tutti_mapping_reserve(struct tutti_mapping *mapping, int device, uint32_t parts,
                                   size_t part_bytes, struct tutti_error *error)
{
    size_t bytes = parts * part_bytes;
    void *base;
    if (device == TUTTI_HOST) {
        base = mmap(NULL, bytes, PROT_NONE, RESERVATION, -1, 0);
        if (base == MAP_FAILED) {
            return TUTTI_FAIL_ERRNO(error, "reserving %zu bytes of addresses", bytes);
        }
    } else {
        /* Any granularity that divides the size also divides this, a multicast one included. */
        size_t alignment = part_bytes & -part_bytes;
        CUdeviceptr address;
        TUTTI_TRY_CUDA(error, cuMemAddressReserve, &address, bytes,
                       alignment < (size_t)1 << 29 ? alignment : (size_t)1 << 29, 0, 0);
        base = (void *)address;
    }
    *mapping = (struct tutti_mapping){
        .base = base, .part_bytes = part_bytes, .parts = parts, .device = device};
    return TUTTI_OK;
}

tutti_status tutti_grant_access(char *start, size_t bytes, int device, struct tutti_error *error)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return device != TUTTI_HOST
               ? TUTTI_CUDA(error, cuMemSetAccess, (CUdeviceptr)start, bytes, &access, 1)
               : TUTTI_OK;
}

tutti_status tutti_segment_map(const struct tutti_segment *segment, char *at,
                               struct tutti_error *error)
{
    return segment->device == TUTTI_HOST
               ? tutti_shared_memory_map(segment->shared.descriptor, at, segment->bytes, error)
               : TUTTI_CUDA(error, cuMemMap, (CUdeviceptr)at, segment->bytes, 0, segment->handle,
                            0);
}

void tutti_unmap(char *start, size_t bytes, int device)
{
    if (bytes > 0 && device == TUTTI_HOST) {
        /* If the range cannot be reserved again, at least its pages become unreachable. */
        if (mmap(start, bytes, PROT_NONE, RESERVATION | MAP_FIXED, -1, 0) == MAP_FAILED) {
            mprotect(start, bytes, PROT_NONE);
        }
    } else if (bytes > 0) {
        tutti_cuda.cuMemUnmap((CUdeviceptr)start, bytes);
    }
}

tutti_status tutti_mapping_place(struct tutti_mapping *mapping, uint32_t part,
                                 const struct tutti_segment *segment, struct tutti_error *error)
{
    TUTTI_TRY(tutti_segment_map(segment, mapping->base + part * mapping->part_bytes, error));
    mapping->mapped |= 1U << part;
    return (uint32_t)__builtin_popcount(mapping->mapped) == mapping->parts
               ? tutti_grant_access(mapping->base, mapping->parts * mapping->part_bytes,
                                    mapping->device, error)
               : TUTTI_OK;
}

tutti_status tutti_mapping_import(struct tutti_mapping *mapping, uint32_t part, int descriptor,
                                  struct tutti_error *error)
{
    struct tutti_segment segment;
    TUTTI_TRY(
        tutti_segment_import(&segment, mapping->device, mapping->part_bytes, descriptor, error));
    tutti_status status = tutti_mapping_place(mapping, part, &segment, error);
    tutti_segment_release(&segment);
    return status;
}

void tutti_mapping_clear(struct tutti_mapping *mapping)
{
    for (uint32_t part = 0; part < mapping->parts; part++) {
        if (mapping->mapped >> part & 1) {
            tutti_unmap(mapping->base + part * mapping->part_bytes, mapping->part_bytes,
                        mapping->device);
        }
    }
    mapping->mapped = 0;
}

void tutti_mapping_release(struct tutti_mapping *mapping)
{
    size_t bytes = mapping->parts * mapping->part_bytes;
    if (mapping->base != NULL && mapping->device == TUTTI_HOST) {
        munmap(mapping->base, bytes);
    } else if (mapping->base != NULL) {
        tutti_mapping_clear(mapping);
        tutti_cuda.cuMemAddressFree((CUdeviceptr)mapping->base, bytes);
    }
    *mapping = (struct tutti_mapping){0};
}

static bool device_has(int device, CUdevice_attribute attribute)
{
    int value = 0;
    return tutti_cuda.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

/* A GPU that has fabric handles still refuses them to a process without an IMEX channel. */
static tutti_status create_for_any_use(struct tutti_segment *segment, int device, size_t bytes,
                                       struct tutti_error *error)
{
    CUmemAllocationProp properties = properties_for(device);
    properties.allocFlags.gpuDirectRDMACapable =
        device_has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    CUmemAllocationProp with_fabric = properties;
    with_fabric.requestedHandleTypes |= CU_MEM_HANDLE_TYPE_FABRIC;
    if (device_has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) &&
        create_on_gpu(segment, &with_fabric, bytes, error) == TUTTI_OK) {
        return TUTTI_OK;
    }
    return create_on_gpu(segment, &properties, bytes, error);
}

tutti_status tutti_segment_allocate(struct tutti_segment *segment, struct tutti_mapping *mapping,
                                    int device, size_t bytes, struct tutti_error *error)
{
    size_t granularity;
    TUTTI_TRY(tutti_segment_granularity(device, &granularity, error));
    bytes = tutti_round_up(bytes, granularity);
    TUTTI_TRY(device == TUTTI_HOST ? tutti_segment_create(segment, device, bytes, error)
                                   : create_for_any_use(segment, device, bytes, error));
    TUTTI_TRY(tutti_mapping_reserve(mapping, device, 1, bytes, error));
    return tutti_mapping_place(mapping, 0, segment, error);
}
