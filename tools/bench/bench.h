/* tutti bench: starts ranks, and checks and times collectives on one or two NCCL-ABI libraries. */
#pragma once

#include "tools/bench/options.h"

int bench_command(int argc, char **argv);

/* Its stages. The board is in shared memory. Those that start processes end as crew_run does. */
bool bench_survey(struct results *results, double seconds, int log);
void bench_prepare(struct options *options, const struct results *results);
bool bench_run(const struct options *options, struct results *results, double seconds, int log);
