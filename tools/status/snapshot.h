/* The logbooks of a job's ranks on this machine. */
#pragma once

#include "runtime/health/status_page.h"

/* One rank of one communicator. */
struct member {
    struct tutti_status_page page;
    int process; /* as this process numbers it, which a container may not */
    int descriptor;
    bool is_in_job;
    bool is_current; /* `finished` has just been counted */
};

/* By communicator, and then by rank. */
struct snapshot {
    struct member *members;
    size_t count;
};

/* The job is the process, its descendants, and all who share a communicator with those. Dies if
 * there is none. */
struct snapshot snapshot_take(int process);

/* NULL if that rank is not to be seen. */
const struct member *snapshot_find(const struct snapshot *snapshot, uint64_t communicator,
                                   int rank);
