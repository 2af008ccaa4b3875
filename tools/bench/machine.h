/* A rank's memory and clock, on a GPU or on the host. A failure ends the process. */
#pragma once

#include "base/cuda.h"
#include "tools/bench/agenda.h"

enum {
    STAGE_BYTES = 4 << 20
};

struct machine {
    bool on_gpu;
    CUstream stream;
    CUevent events[2];
    double start;
    char *stage; /* host memory that copies go through */
};

void machine_describe(struct board *board);
struct machine machine_open(const struct board *board, int rank);
void machine_close(const struct machine *machine);

void *machine_allocate(const struct machine *machine, size_t bytes);
void machine_free(const struct machine *machine, void *memory);
size_t machine_free_bytes(const struct machine *machine);

/* Host memory that a GPU can reach. */
void *machine_allocate_pinned(size_t bytes);

void machine_queue_copy(const struct machine *machine, void *to, const void *from, size_t bytes);

/* Both are complete when they return. */
void machine_copy(const struct machine *machine, void *to, const void *from, size_t bytes);
void machine_poison(const struct machine *machine, void *memory, size_t bytes);

void machine_synchronize(const struct machine *machine);

void machine_begin_capture(const struct machine *machine);
CUgraphExec machine_end_capture(const struct machine *machine);
void machine_replay(const struct machine *machine, CUgraphExec graph);

/* The time between these two on the stream, in microseconds. */
void machine_start_clock(struct machine *machine);
double machine_stop_clock(const struct machine *machine);
