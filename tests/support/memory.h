/* A rank's buffers, streams and graphs, on whichever back end it runs. The caller owns and frees
 * what it allocates. On a GPU the calling thread must have the rank's context current. */
#pragma once

#include "tests/support/job.h"

/* By cuMemAlloc or malloc, of exactly that size. */
void *buffer_allocate(const struct rank *rank, size_t bytes);
void buffer_free(const struct rank *rank, void *buffer);

/* These wait for the rank's stream. */
void buffer_copy(const struct rank *rank, void *to, const void *from, size_t bytes);
void buffer_set(const struct rank *rank, void *buffer, int byte, size_t bytes);
bool buffer_holds_byte(const struct rank *rank, const void *buffer, int byte, size_t bytes);
void rank_synchronize(const struct rank *rank);

/* A ramp is an array whose element i is first + i x step. */
int32_t *ramp_allocate(const struct rank *rank, size_t count, int32_t first, int32_t step);
void ramp_write(const struct rank *rank, int32_t *buffer, size_t count, int32_t first,
                int32_t step);
bool ramp_matches(const struct rank *rank, const int32_t *buffer, size_t count, int32_t first,
                  int32_t step);

/* Sums a ramp of every rank of the communicator in place, and checks the result. */
void check_sum_in(const struct rank *rank, tutti_comm *comm, int32_t *buffer, size_t count);
void check_sum(const struct rank *rank, tutti_comm *comm, size_t count);

void capture_begin(const struct rank *rank);
CUgraphExec capture_end(const struct rank *rank);

/* The status of a call, once it has run: on the host that is its result, and on a GPU the
 * communicator's status after the stream has drained. */
tutti_status outcome_of(const struct rank *rank, tutti_comm *comm, tutti_status issued);

/* Counts the entries of a folder such as /proc/self/fd. */
int count_entries(const char *folder);

/* Waits up to a minute for something that the library does in the background. */
#define CHECK_EVENTUALLY(condition)                                                 \
    for (double deadline = tutti_seconds() + 60; !(condition); tutti_sleep(1e-3)) { \
        if (tutti_seconds() > deadline) {                                           \
            check_failed(__FILE__, __LINE__, "never held: %s", #condition);         \
        }                                                                           \
    }

/* Lets this process exit with objects of the simulated driver alive. */
void allow_driver_leaks(void);
