/* Ranks as child processes. Their parent must never start CUDA, which does not survive a fork. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "tutti.h"

#define PROCESSES_ARE_LATE "the ranks had not ended" /* in the log */

/* In memory that all of them share. */
struct processes {
    int size;
    atomic_int arrived;
    atomic_int round;
    double values[TUTTI_NODE_RANKS];
};

struct process_job {
    int ranks;
    void (*body)(const void *context, int rank);
    const void *context;
    double seconds; /* that they may take */
    int log;        /* becomes their standard error and, unless it is ours, their output */
};

/* Returns false if one of them fails or is late, and leaves the cause in the log. The others are
 * then killed. From the first call on, SIGINT and SIGTERM end this process by way of exit(3). */
bool processes_run(struct processes *processes, struct process_job job);

void processes_barrier(struct processes *processes);

/* Collective. */
double processes_highest(struct processes *processes, int rank, double value);
