/* The benchmark's calls of the CUDA driver, and their counterparts on the host. */
#include "tools/bench/backend.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "tools/common/support.h"

#define DRIVER(function, ...) require(TUTTI_CUDA(&error, function, __VA_ARGS__))

static struct tutti_error error;

static void require(tutti_status status)
{
    if (status != TUTTI_OK) {
        die(EXIT_FAILURE, "%s", error.text);
    }
}

void backend_describe(struct results *results)
{
    bool on_gpu;
    require(tutti_cuda_load(&on_gpu, &error));
    snprintf(results->device, sizeof results->device, "the host back end");
    if (on_gpu) {
        DRIVER(cuDeviceGetCount, &results->gpus);
        DRIVER(cuDeviceGetName, results->device, sizeof results->device, 0);
        DRIVER(cuDeviceGetAttribute, &results->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
               0);
    }
}

struct backend backend_open(const struct results *results, int rank)
{
    struct backend backend = {.on_gpu = false};
    CUcontext context;
    require(tutti_cuda_load(&backend.on_gpu, &error));
    if (!backend.on_gpu && results->gpus > 0) {
        die(EXIT_FAILURE, "rank %d finds no GPU, though there were %d", rank, results->gpus);
    }
    if (!backend.on_gpu) {
        backend.stage = backend_allocate(&backend, STAGE_BYTES);
        return backend;
    }
    DRIVER(cuDevicePrimaryCtxRetain, &context, rank % results->gpus);
    DRIVER(cuCtxSetCurrent, context);
    DRIVER(cuStreamCreate, &backend.stream, CU_STREAM_NON_BLOCKING);
    DRIVER(cuEventCreate, &backend.events[0], CU_EVENT_DEFAULT);
    DRIVER(cuEventCreate, &backend.events[1], CU_EVENT_DEFAULT);
    backend.stage = backend_allocate_pinned(STAGE_BYTES);
    return backend;
}

void backend_close(const struct backend *backend)
{
    if (backend->on_gpu) {
        DRIVER(cuEventDestroy, backend->events[0]);
        DRIVER(cuEventDestroy, backend->events[1]);
        DRIVER(cuStreamDestroy, backend->stream);
    }
}

void *backend_allocate_pinned(size_t bytes)
{
    void *memory;
    DRIVER(cuMemHostAlloc, &memory, bytes, 0);
    return memory;
}

void *backend_allocate(const struct backend *backend, size_t bytes)
{
    CUdeviceptr address;
    if (backend->on_gpu) {
        DRIVER(cuMemAlloc, &address, bytes);
        return (void *)address;
    }
    void *memory = aligned_alloc(4096, tutti_round_up(bytes, 4096));
    if (memory == NULL) {
        die(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
    }
    return memory;
}

void backend_free(const struct backend *backend, void *memory)
{
    if (backend->on_gpu) {
        DRIVER(cuMemFree, (CUdeviceptr)memory);
    } else {
        free(memory);
    }
}

size_t backend_free_bytes(const struct backend *backend)
{
    size_t free_bytes = 0;
    size_t total;
    if (backend->on_gpu) {
        DRIVER(cuMemGetInfo, &free_bytes, &total);
    }
    return free_bytes;
}

void backend_synchronize(const struct backend *backend)
{
    if (backend->on_gpu) {
        DRIVER(cuStreamSynchronize, backend->stream);
    }
}

void backend_queue_copy(const struct backend *backend, void *to, const void *from, size_t bytes)
{
    if (backend->on_gpu) {
        DRIVER(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, backend->stream);
    } else {
        memcpy(to, from, bytes);
    }
}

void backend_copy(const struct backend *backend, void *to, const void *from, size_t bytes)
{
    backend_queue_copy(backend, to, from, bytes);
    backend_synchronize(backend);
}

void backend_poison(const struct backend *backend, void *memory, size_t bytes)
{
    if (backend->on_gpu) {
        DRIVER(cuMemsetD8Async, (CUdeviceptr)memory, 0x7f, bytes, backend->stream);
    } else {
        memset(memory, 0x7f, bytes);
    }
    backend_synchronize(backend);
}

void backend_begin_capture(const struct backend *backend)
{
    DRIVER(cuStreamBeginCapture, backend->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUgraphExec backend_end_capture(const struct backend *backend)
{
    CUgraph graph;
    CUgraphExec executable;
    DRIVER(cuStreamEndCapture, backend->stream, &graph);
    DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0);
    DRIVER(cuGraphDestroy, graph);
    return executable;
}

void backend_replay(const struct backend *backend, CUgraphExec graph)
{
    DRIVER(cuGraphLaunch, graph, backend->stream);
}

void backend_start_clock(struct backend *backend)
{
    if (backend->on_gpu) {
        DRIVER(cuEventRecord, backend->events[0], backend->stream);
    }
    backend->start = tutti_seconds();
}

double backend_stop_clock(const struct backend *backend)
{
    float milliseconds;
    if (!backend->on_gpu) {
        return (tutti_seconds() - backend->start) * 1e6;
    }
    DRIVER(cuEventRecord, backend->events[1], backend->stream);
    backend_synchronize(backend);
    DRIVER(cuEventElapsedTime, &milliseconds, backend->events[0], backend->events[1]);
    return milliseconds * 1e3;
}
