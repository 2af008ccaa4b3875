/* A rank's memory and clock, on a GPU or on the host. A failure ends the process. Each rank
 * is a process with one thread, which owns its backend. */
#pragma once

#include "base/cuda.h"
#include "tools/bench/options.h"

enum {
    STAGE_BYTES = 4 << 20
};

struct backend {
    bool on_gpu;
    CUstream stream;
    CUevent events[2];
    double start;
    char *stage; /* host memory that copies go through */
};

/* Fills in the number of GPUs, and the first one's name and multiprocessors. It starts CUDA. */
void backend_describe(struct results *results);
struct backend backend_open(const struct results *results, int rank);
void backend_close(const struct backend *backend);

void *backend_allocate(const struct backend *backend, size_t bytes);
void backend_free(const struct backend *backend, void *memory);
size_t backend_free_bytes(const struct backend *backend);

/* Host memory that a GPU can reach. */
void *backend_allocate_pinned(size_t bytes);

void backend_queue_copy(const struct backend *backend, void *to, const void *from, size_t bytes);

/* These two wait for the stream. Poisoning fills the memory with bytes that no result has. */
void backend_copy(const struct backend *backend, void *to, const void *from, size_t bytes);
void backend_poison(const struct backend *backend, void *memory, size_t bytes);

void backend_synchronize(const struct backend *backend);

void backend_begin_capture(const struct backend *backend);
CUgraphExec backend_end_capture(const struct backend *backend);
void backend_replay(const struct backend *backend, CUgraphExec graph);

/* The time between these two on the stream, in microseconds. */
void backend_start_clock(struct backend *backend);
double backend_stop_clock(const struct backend *backend);
