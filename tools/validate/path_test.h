/* One path's trial: known answers, and then calls back to back with the ranks out of step. */
#pragma once

#include "tools/bench/options.h"
#include "tools/validate/paths.h"

enum outcome {
    NOT_RUN, /* for want of time, or of a path that it builds on */
    NOT_OFFERED,
    PASSED,
    FAILED,
    OUTCOMES
};

/* In memory that the ranks share. */
struct test {
    enum outcome outcome;
    int calls; /* whose results have been checked */
    double seconds;
    double bytes_per_second; /* of one large all-reduce, with its check */
    char cause[640];
};

struct path_test_order {
    const struct path *path;
    struct test *test;
    struct results *results;
    double stress_seconds;
};

/* A body for crew_run, whose context is a trial_order. A wrong result or an error ends the process.
 */
void path_test_rank(const void *context, int number);
