/* tutti doctor --full: runs every path that the machine offers, and then the benchmark. */
#pragma once

#include <limits.h>

#include "tools/doctor/findings.h"
#include "tools/proof/trial.h"
#include "topology/machine.h"

enum {
    USUAL_STRESS_SECONDS = 2
};

/* In shared memory, since child processes fill in most of it. */
struct proof {
    int ranks;             /* 0 for the benchmark's default */
    double stress_seconds; /* of each path */
    char rival[PATH_MAX];  /* NCCL; "" for none */

    char host[4 * HOST_NAME_MAX];
    char date[32];
    double seconds;
    struct findings findings;
    struct tutti_machine machine;
    struct trial trials[PATHS];
    struct agenda agenda;
    struct board board;
    struct trial benchmark;
};

/* Shows its progress on standard error. With `finds_rival` it looks for NCCL itself. */
void proof_run(struct proof *proof, int check_seconds, bool finds_rival);
