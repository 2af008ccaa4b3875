/* tutti doctor --full: runs every path that the machine offers, and then the benchmark. The
 * command's own process calls it, and never starts CUDA: child processes do all the work. */
#pragma once

#include <limits.h>

#include "tools/doctor/findings.h"
#include "tools/validate/path_runner.h"
#include "topology/machine.h"

enum {
    USUAL_STRESS_SECONDS = 2
};

/* In shared memory, since child processes fill in most of it. */
struct validation {
    int ranks;               /* 0 for the benchmark's default */
    double stress_seconds;   /* of each path */
    char baseline[PATH_MAX]; /* NCCL; "" for none */

    char host[4 * HOST_NAME_MAX];
    char date[32];
    double seconds;
    struct findings findings;
    struct tutti_machine machine;
    struct test_result tests[PATHS];
    struct options options;
    struct results results;
    struct test_result benchmark;
};

/* Shows its progress on standard error. With `finds_baseline` it looks for NCCL itself. */
void validate_run(struct validation *validation, int check_seconds, bool finds_baseline);
