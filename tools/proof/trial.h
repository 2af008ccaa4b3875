/* One path's trial: known answers, and then calls back to back with the ranks out of step. */
#pragma once

#include "tools/bench/agenda.h"
#include "tools/proof/paths.h"

enum outcome {
    NOT_RUN, /* for want of time, or of a path that it builds on */
    NOT_OFFERED,
    PASSED,
    FAILED,
    OUTCOMES
};

/* In memory that the ranks share. */
struct trial {
    enum outcome outcome;
    int calls; /* whose results have been checked */
    double seconds;
    double bytes_per_second; /* of one large all-reduce, with its check */
    char cause[640];
};

struct trial_order {
    const struct path *path;
    struct trial *trial;
    struct board *board;
    double stress_seconds;
};

/* A body for crew_run, whose context is a trial_order. A wrong result or an error ends the process.
 */
void trial_rank(const void *context, int number);
