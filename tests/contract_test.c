/* The behaviour of the CUDA driver that Tutti relies on. The test runs on the real driver and on
 * the simulated one, so that the two cannot drift apart. It uses no part of Tutti. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/memory.h"

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

enum {
    GRANULE = 2 << 20
};

static CUmemGenericAllocationHandle create(CUmemAllocationHandleType shareable)
{
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, shareable,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle = 0;
    size_t granularity = 0;
    CHECK_CUDA(cuMemGetAllocationGranularity, &granularity, &properties,
               CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    CHECK(granularity == GRANULE);
    CHECK(tutti_cuda.cuMemCreate(&handle, GRANULE / 2, &properties, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuMemCreate, &handle, GRANULE, &properties, 0);
    return handle;
}

/* The mapping keeps the memory alive, so the handle is released. */
static void map(CUdeviceptr at, CUmemGenericAllocationHandle handle)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK_CUDA(cuMemMap, at, GRANULE, 0, handle, 0);
    CHECK(tutti_cuda.cuMemMap(at, GRANULE, 0, handle, 0) != CUDA_SUCCESS);
    CHECK_CUDA(cuMemSetAccess, at, GRANULE, &access, 1);
    CHECK_CUDA(cuMemRelease, handle);
}

static uint64_t attribute(CUpointer_attribute which, CUdeviceptr address)
{
    uint64_t value = 0;
    void *destination = &value;
    CHECK_CUDA(cuPointerGetAttributes, 1, &which, &destination, address);
    return value;
}

static void virtual_body(struct rank *rank)
{
    CUmemGenericAllocationHandle handle = 0;
    CUipcMemHandle legacy;
    CUdeviceptr range = 0;
    CUdeviceptr base = 0;
    size_t bytes = 0;
    int descriptor = -1;
    CHECK_CUDA(cuMemAddressReserve, &range, 3 * GRANULE, 0, 0, 0);
    map(range, create(CU_MEM_HANDLE_TYPE_NONE));
    map(range + GRANULE, create(DESCRIPTOR));
    CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range) == CU_MEMORYTYPE_DEVICE);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, range + 8) == range + 8);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range + 2 * GRANULE) == 0);
    CHECK_CUDA(cuMemGetAddressRange, &base, &bytes, range + GRANULE + 8);
    CHECK(base == range + GRANULE && bytes == GRANULE);
    CHECK(tutti_cuda.cuIpcGetMemHandle(&legacy, range) != CUDA_SUCCESS);

    CHECK_CUDA(cuMemRetainAllocationHandle, &handle, (void *)range);
    CHECK(tutti_cuda.cuMemExportToShareableHandle(&descriptor, handle, DESCRIPTOR, 0) !=
          CUDA_SUCCESS);
    CHECK_CUDA(cuMemRelease, handle);
    CHECK_CUDA(cuMemRetainAllocationHandle, &handle, (void *)(range + GRANULE));
    CHECK_CUDA(cuMemExportToShareableHandle, &descriptor, handle, DESCRIPTOR, 0);
    CHECK_CUDA(cuMemRelease, handle);

    ramp_write(rank, (int32_t *)(range + GRANULE), 100, 5, 1);
    uint64_t before = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, range);
    CHECK_CUDA(cuMemUnmap, range, 2 * GRANULE);
    CHECK_CUDA(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)descriptor, DESCRIPTOR);
    close(descriptor);
    map(range, handle);
    CHECK(ramp_matches(rank, (int32_t *)range, 100, 5, 1));
    CHECK(attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, range) != before);
    CHECK_CUDA(cuMemUnmap, range, GRANULE);
    CHECK_CUDA(cuMemAddressFree, range, 3 * GRANULE);
}

static void ordinary_body(struct rank *rank)
{
    CUipcMemHandle *handle = (CUipcMemHandle *)rank->argument;
    CUmemGenericAllocationHandle retained;
    int32_t *own = ramp_allocate(rank, 1000, rank->number, 1);
    CUdeviceptr address = (CUdeviceptr)own;
    CUdeviceptr opened = 0;
    CHECK(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)&opened) == 0);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address + 40) == address);
    CHECK(attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address + 40) == 4000);
    CHECK(tutti_cuda.cuMemRetainAllocationHandle(&retained, own) != CUDA_SUCCESS);
    if (rank->number == 0) {
        CHECK_CUDA(cuIpcGetMemHandle, handle, address);
        CHECK(tutti_cuda.cuIpcOpenMemHandle(&opened, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
              CUDA_SUCCESS);
    }
    rank_barrier(rank);
    if (rank->number == 1) {
        CHECK_CUDA(cuIpcOpenMemHandle, &opened, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        CHECK(ramp_matches(rank, (int32_t *)opened, 1000, 0, 1));
        CHECK_CUDA(cuIpcCloseMemHandle, opened);
    }
    rank_barrier(rank);
    buffer_free(rank, own);
}

static void set_flag(void *flag)
{
    *(atomic_bool *)flag = true;
}

static void graph_body(struct rank *rank)
{
    static atomic_bool destroyed;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    const CUgraphNode *nodes = NULL;
    const CUgraphEdgeData *edges;
    CUgraphNode tail = NULL;
    CUuserObject object = NULL;
    CUgraph graph = NULL;
    CUevent event = NULL;
    size_t count = 0;
    CHECK_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CHECK_CUDA(cuEventQuery, event);
    CHECK_CUDA(cuStreamGetCaptureInfo, rank->stream, &status, NULL, NULL, NULL, NULL, NULL);
    CHECK(status == CU_STREAM_CAPTURE_STATUS_NONE);
    capture_begin(rank);
    CHECK_CUDA(cuStreamWaitEvent, rank->stream, event, CU_EVENT_WAIT_EXTERNAL);
    CHECK_CUDA(cuStreamGetCaptureInfo, rank->stream, &status, NULL, &graph, &nodes, &edges, &count);
    CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && count == 1);
    CUgraphNode wait = nodes[0];
    CHECK_CUDA(cuGraphAddEventRecordNode, &tail, graph, &wait, 1, event);
    CHECK(tutti_cuda.cuGraphAddDependencies(graph, &wait, &tail, NULL, 1) != CUDA_SUCCESS);
    CHECK_CUDA(cuGraphRemoveDependencies, graph, &wait, &tail, NULL, 1);
    CHECK_CUDA(cuGraphAddDependencies, graph, &wait, &tail, NULL, 1);
    CHECK_CUDA(cuUserObjectCreate, &object, &destroyed, set_flag, 1,
               CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    CHECK_CUDA(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    CUgraphExec executable = capture_end(rank);
    CHECK_CUDA(cuGraphLaunch, executable, rank->stream);
    rank_synchronize(rank);
    CHECK_CUDA(cuEventQuery, event);
    CHECK(!destroyed);
    CHECK_CUDA(cuGraphExecDestroy, executable);
    CHECK_EVENTUALLY(destroyed);
    CHECK_CUDA(cuEventDestroy, event);
}

TEST(virtual_memory)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "there is no CUDA driver");
    job_run((struct job){1, virtual_body, .bare = true});
}

TEST(ordinary_memory_and_cuda_ipc)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "there is no CUDA driver");
    void *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    job_run((struct job){2, ordinary_body, shared, .bare = true});
    munmap(shared, 4096);
}

TEST(events_and_user_objects_in_graphs)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "there is no CUDA driver");
    job_run((struct job){1, graph_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(virtual_memory), cmocka_unit_test(ordinary_memory_and_cuda_ipc),
          cmocka_unit_test(events_and_user_objects_in_graphs))
