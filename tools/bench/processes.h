/* Ranks as child processes. Their parent must never start CUDA, which does not survive a fork. The
 * parent calls processes_run, and only the ranks call the other functions. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "tutti.h"

#define PROCESSES_TIMED_OUT "the ranks had not ended" /* what the log says after a timeout */

/* The barrier's state. It must be in memory that all the ranks share. */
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
    double seconds; /* the time limit */
    int log;        /* unless it is STDERR_FILENO, it becomes the ranks' stdout and stderr */
};

/* Returns false if a rank fails or exceeds the time limit, and leaves the cause in the log. The
 * others are then killed. From the first call on, SIGINT and SIGTERM end this process by way of
 * exit(3). */
bool processes_run(struct processes *processes, struct process_job job);

void processes_barrier(struct processes *processes);

/* Collective. Returns the highest of the ranks' values. */
double processes_highest(struct processes *processes, int rank, double value);
