#include "tools/bench/machine.h"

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

void machine_describe(struct board *board)
{
    bool on_gpu;
    require(tutti_cuda_load(&on_gpu, &error));
    snprintf(board->device, sizeof board->device, "the host back end");
    if (on_gpu) {
        DRIVER(cuDeviceGetCount, &board->gpus);
        DRIVER(cuDeviceGetName, board->device, sizeof board->device, 0);
        DRIVER(cuDeviceGetAttribute, &board->processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
               0);
    }
}

struct machine machine_open(const struct board *board, int rank)
{
    struct machine machine = {.on_gpu = false};
    CUcontext context;
    require(tutti_cuda_load(&machine.on_gpu, &error));
    if (!machine.on_gpu && board->gpus > 0) {
        die(EXIT_FAILURE, "rank %d finds no GPU, though there were %d", rank, board->gpus);
    }
    if (!machine.on_gpu) {
        machine.stage = machine_allocate(&machine, STAGE_BYTES);
        return machine;
    }
    DRIVER(cuDevicePrimaryCtxRetain, &context, rank % board->gpus);
    DRIVER(cuCtxSetCurrent, context);
    DRIVER(cuStreamCreate, &machine.stream, CU_STREAM_NON_BLOCKING);
    DRIVER(cuEventCreate, &machine.events[0], CU_EVENT_DEFAULT);
    DRIVER(cuEventCreate, &machine.events[1], CU_EVENT_DEFAULT);
    machine.stage = machine_allocate_pinned(STAGE_BYTES);
    return machine;
}

void machine_close(const struct machine *machine)
{
    if (machine->on_gpu) {
        DRIVER(cuEventDestroy, machine->events[0]);
        DRIVER(cuEventDestroy, machine->events[1]);
        DRIVER(cuStreamDestroy, machine->stream);
    }
}

void *machine_allocate_pinned(size_t bytes)
{
    void *memory;
    DRIVER(cuMemHostAlloc, &memory, bytes, 0);
    return memory;
}

void *machine_allocate(const struct machine *machine, size_t bytes)
{
    CUdeviceptr address;
    if (machine->on_gpu) {
        DRIVER(cuMemAlloc, &address, bytes);
        return (void *)address;
    }
    void *memory = aligned_alloc(4096, tutti_round_up(bytes, 4096));
    if (memory == NULL) {
        die(EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
    }
    return memory;
}

void machine_free(const struct machine *machine, void *memory)
{
    if (machine->on_gpu) {
        DRIVER(cuMemFree, (CUdeviceptr)memory);
    } else {
        free(memory);
    }
}

size_t machine_free_bytes(const struct machine *machine)
{
    size_t free_bytes = 0;
    size_t total;
    if (machine->on_gpu) {
        DRIVER(cuMemGetInfo, &free_bytes, &total);
    }
    return free_bytes;
}

void machine_synchronize(const struct machine *machine)
{
    if (machine->on_gpu) {
        DRIVER(cuStreamSynchronize, machine->stream);
    }
}

void machine_queue_copy(const struct machine *machine, void *to, const void *from, size_t bytes)
{
    if (machine->on_gpu) {
        DRIVER(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, machine->stream);
    } else {
        memcpy(to, from, bytes);
    }
}

void machine_copy(const struct machine *machine, void *to, const void *from, size_t bytes)
{
    machine_queue_copy(machine, to, from, bytes);
    machine_synchronize(machine);
}

void machine_poison(const struct machine *machine, void *memory, size_t bytes)
{
    if (machine->on_gpu) {
        DRIVER(cuMemsetD8Async, (CUdeviceptr)memory, 0x7f, bytes, machine->stream);
    } else {
        memset(memory, 0x7f, bytes);
    }
    machine_synchronize(machine);
}

void machine_begin_capture(const struct machine *machine)
{
    DRIVER(cuStreamBeginCapture, machine->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUgraphExec machine_end_capture(const struct machine *machine)
{
    CUgraph graph;
    CUgraphExec executable;
    DRIVER(cuStreamEndCapture, machine->stream, &graph);
    DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0);
    DRIVER(cuGraphDestroy, graph);
    return executable;
}

void machine_replay(const struct machine *machine, CUgraphExec graph)
{
    DRIVER(cuGraphLaunch, graph, machine->stream);
}

void machine_start_clock(struct machine *machine)
{
    if (machine->on_gpu) {
        DRIVER(cuEventRecord, machine->events[0], machine->stream);
    }
    machine->start = tutti_seconds();
}

double machine_stop_clock(const struct machine *machine)
{
    float milliseconds;
    if (!machine->on_gpu) {
        return (tutti_seconds() - machine->start) * 1e6;
    }
    DRIVER(cuEventRecord, machine->events[1], machine->stream);
    machine_synchronize(machine);
    DRIVER(cuEventElapsedTime, &milliseconds, machine->events[0], machine->events[1]);
    return milliseconds * 1e3;
}
