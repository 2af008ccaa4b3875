/* Multicast objects. A machine has 128; they are counted in the process that creates them. */
#include <unistd.h>

#include "tests/sim/driver.h"

enum {
    OBJECT_LIMIT = 128
};

static int created;

CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *prop,
                                   CUmulticastGranularity_flags option)
{
    SIM_CALL(SIM_ANY_THREAD);
    *granularity =
        option == CU_MULTICAST_GRANULARITY_MINIMUM ? SIM_GRANULARITY : 256 * SIM_GRANULARITY;
    return !sim_has_switch()       ? CUDA_ERROR_NOT_SUPPORTED
           : prop->numDevices == 0 ? CUDA_ERROR_INVALID_VALUE
                                   : CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *mcHandle,
                           const CUmulticastObjectProp *prop)
{
    SIM_CALL(SIM_ANY_THREAD);
    SIM_REQUIRE(sim_has_switch(), "this machine has no multicast, and its devices say so");
    SIM_REQUIRE(prop->size > 0 && prop->size % SIM_GRANULARITY == 0 && prop->numDevices >= 2 &&
                    prop->numDevices <= SIM_GPUS,
                "a multicast object cannot have %zu bytes and %u devices", prop->size,
                prop->numDevices);
    struct sim_header header = {.bytes = prop->size,
                                .gpu = SIM_HOST,
                                .is_multicast = true,
                                .members = prop->numDevices,
                                .shareable =
                                    prop->handleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    struct sim_memory *object = created < OBJECT_LIMIT ? sim_memory_create(header) : NULL;
    if (object == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    created++;
    sim_control.objects++;
    *mcHandle = (uintptr_t)object;
    return CUDA_SUCCESS;
}

void sim_multicast_free(struct sim_memory *object)
{
    for (int gpu = 0; gpu < SIM_GPUS; gpu++) {
        SIM_REQUIRE(object->bound[gpu] == NULL,
                    "a multicast object was released with memory bound");
        sim_memory_release(object->members[gpu]);
    }
    created -= object->created_here;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle mcHandle, CUdevice dev)
{
    SIM_CALL(SIM_ANY_THREAD);
    struct sim_header *header = ((struct sim_memory *)mcHandle)->header;
    int gpu = sim_gpu_of(dev);
    SIM_REQUIRE(header->is_multicast && gpu != SIM_HOST,
                "a device was added to what is no multicast object");
    unsigned before = atomic_fetch_or(&header->added, 1U << gpu);
    SIM_REQUIRE(!(before >> gpu & 1) && (unsigned)__builtin_popcount(before) < header->members,
                "GPU %d was added to a multicast object twice, or to a full one", gpu);
    return CUDA_SUCCESS;
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle mcHandle, size_t mcOffset,
                            CUmemGenericAllocationHandle memHandle, size_t memOffset, size_t size,
                            unsigned long long flags)
{
    SIM_CALL(SIM_ANY_THREAD);
    struct sim_memory *object = (struct sim_memory *)mcHandle;
    struct sim_memory *memory = (struct sim_memory *)memHandle;
    int gpu = memory->header->gpu;
    SIM_REQUIRE((unsigned)__builtin_popcount(object->header->added) == object->header->members,
                "memory was bound before all devices were added, which can block for ever");
    SIM_REQUIRE(memory->header->shareable && object->header->added >> gpu & 1,
                "only shareable memory of an added device can be bound");
    SIM_REQUIRE((memOffset | size) % SIM_GRANULARITY == 0 &&
                    memOffset + size <= memory->header->bytes && size <= object->header->bytes &&
                    flags == 0,
                "%zu bytes at offset %zu cannot be bound", size, memOffset);
    SIM_REQUIRE(mcOffset == 0 && object->bound[gpu] == NULL,
                "a second binding for a GPU is not simulated");
    struct sim_binding *binding = &object->header->bindings[gpu];
    binding->descriptor = memory->descriptor;
    binding->offset = memOffset;
    binding->bytes = size;
    binding->process = getpid();
    object->bound[gpu] = memory;
    memory->references++;
    return CUDA_SUCCESS;
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle mcHandle, CUdevice dev, size_t mcOffset,
                           size_t size)
{
    SIM_CALL(SIM_NEVER_FAILS);
    struct sim_memory *object = (struct sim_memory *)mcHandle;
    int gpu = sim_gpu_of(dev);
    SIM_REQUIRE(gpu != SIM_HOST && object->bound[gpu] != NULL && mcOffset == 0 &&
                    size == object->header->bindings[gpu].bytes,
                "what was unbound is not what was bound");
    object->header->bindings[gpu].process = 0;
    sim_memory_release(object->bound[gpu]);
    object->bound[gpu] = NULL;
    return CUDA_SUCCESS;
}

void sim_multicast_resolve(struct sim_memory *object, size_t offset, size_t bytes, char **copies)
{
    for (int gpu = 0; gpu < SIM_GPUS; gpu++) {
        const struct sim_binding *binding = &object->header->bindings[gpu];
        copies[gpu] = NULL;
        if (!(object->header->added >> gpu & 1)) {
            continue;
        }
        SIM_REQUIRE(binding->process != 0 && offset + bytes <= binding->bytes,
                    "a multicast address was used where GPU %d has nothing bound", gpu);
        if (object->members[gpu] == NULL) {
            object->members[gpu] = sim_memory_open_at(binding->process, binding->descriptor);
        }
        /* The memory of a process that was killed before the first access drops out. */
        if (object->members[gpu] != NULL) {
            copies[gpu] = object->members[gpu]->data + binding->offset + offset;
        }
    }
}
