/* Buffers, sums and graphs for a rank's body, through the CUDA driver or on the host. */
#include "tests/support/memory.h"

#include "tests/sim/control.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

static void *host_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes > 0 ? bytes : 1);
    CHECK(memory != NULL);
    return memory;
}

void *buffer_allocate(const struct rank *rank, size_t bytes)
{
    CUdeviceptr address = 0;
    if (rank->device < 0) {
        return host_allocate(bytes);
    }
    CHECK_CUDA(cuMemAlloc, &address, bytes > 0 ? bytes : 1);
    return (void *)address;
}

void buffer_free(const struct rank *rank, void *buffer)
{
    if (rank->device < 0) {
        free(buffer);
    } else {
        CHECK_CUDA(cuMemFree, (CUdeviceptr)buffer);
    }
}

void rank_synchronize(const struct rank *rank)
{
    if (rank->device >= 0) {
        CHECK_CUDA(cuStreamSynchronize, rank->stream);
    }
}

/* A copy of pageable memory can hold the driver's lock while it waits, which would stop another
 * rank's thread from launching. So the stream is drained first. */
void buffer_copy(const struct rank *rank, void *to, const void *from, size_t bytes)
{
    rank_synchronize(rank);
    if (rank->device < 0) {
        memcpy(to, from, bytes);
    } else if (bytes > 0) {
        CHECK_CUDA(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, rank->stream);
    }
    rank_synchronize(rank);
}

void buffer_set(const struct rank *rank, void *buffer, int byte, size_t bytes)
{
    if (rank->device < 0) {
        memset(buffer, byte, bytes);
    } else if (bytes > 0) {
        CHECK_CUDA(cuMemsetD8Async, (CUdeviceptr)buffer, (unsigned char)byte, bytes, rank->stream);
    }
    rank_synchronize(rank);
}

bool buffer_holds_byte(const struct rank *rank, const void *buffer, int byte, size_t bytes)
{
    unsigned char *copy = host_allocate(bytes);
    size_t same = 0;
    buffer_copy(rank, copy, buffer, bytes);
    while (same < bytes && copy[same] == byte) {
        same++;
    }
    free(copy);
    return same == bytes;
}

static int32_t ramp_at(size_t index, int32_t first, int32_t step)
{
    return (int32_t)((uint32_t)first + (uint32_t)index * (uint32_t)step);
}

void ramp_write(const struct rank *rank, int32_t *buffer, size_t count, int32_t first, int32_t step)
{
    int32_t *values = host_allocate(count * sizeof *values);
    for (size_t index = 0; index < count; index++) {
        values[index] = ramp_at(index, first, step);
    }
    buffer_copy(rank, buffer, values, count * sizeof *values);
    free(values);
}

int32_t *ramp_allocate(const struct rank *rank, size_t count, int32_t first, int32_t step)
{
    int32_t *buffer = buffer_allocate(rank, count * sizeof *buffer);
    ramp_write(rank, buffer, count, first, step);
    return buffer;
}

bool ramp_matches(const struct rank *rank, const int32_t *buffer, size_t count, int32_t first,
                  int32_t step)
{
    int32_t *values = host_allocate(count * sizeof *values);
    size_t same = 0;
    buffer_copy(rank, values, buffer, count * sizeof *values);
    while (same < count && values[same] == ramp_at(same, first, step)) {
        same++;
    }
    free(values);
    return same == count;
}

void check_sum_in(const struct rank *rank, tutti_comm *comm, int32_t *buffer, size_t count)
{
    int32_t ranks = (int32_t)comm_property(comm, TUTTI_RANKS);
    ramp_write(rank, buffer, count, (int32_t)comm_property(comm, TUTTI_RANK) + 1, 3);
    CHECK_OK(tutti_all_reduce(comm, buffer, buffer, count, TUTTI_INT32, TUTTI_SUM, rank->stream));
    bool is_right = ramp_matches(rank, buffer, count, ranks * (ranks + 1) / 2, 3 * ranks);
    CHECK_OK(tutti_comm_status(comm));
    CHECK(is_right);
}

void check_sum(const struct rank *rank, tutti_comm *comm, size_t count)
{
    int32_t *buffer = buffer_allocate(rank, count * sizeof *buffer);
    check_sum_in(rank, comm, buffer, count);
    buffer_free(rank, buffer);
}

void capture_begin(const struct rank *rank)
{
    CHECK_CUDA(cuStreamBeginCapture, rank->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUgraphExec capture_end(const struct rank *rank)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuStreamEndCapture, rank->stream, &graph);
    CHECK_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0);
    CHECK_CUDA(cuGraphDestroy, graph);
    return executable;
}

tutti_status outcome_of(const struct rank *rank, tutti_comm *comm, tutti_status issued)
{
    rank_synchronize(rank);
    return issued != TUTTI_OK ? issued : tutti_comm_status(comm);
}

int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    int count = 0;
    CHECK(listing != NULL);
    while (readdir(listing) != NULL) {
        count++;
    }
    closedir(listing);
    return count;
}

void allow_driver_leaks(void)
{
    if (getenv("SIM_MACHINE") != NULL) {
        ((struct sim_control *)driver_symbol("sim_control"))->leaks_allowed = true;
    }
}
