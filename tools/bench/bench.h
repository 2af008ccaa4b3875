/* tutti bench: starts ranks, and checks and times collectives on one or two NCCL-ABI libraries. */
#pragma once

#include "tools/bench/options.h"

int bench_command(int argc, char **argv);

/* The command's stages, in order, which tutti doctor --full also runs. Only the parent process
 * calls them, and `results` must be in shared memory. The two that start processes take `seconds`
 * and `log`, and return, as processes_run does. */
bool bench_probe_gpus(struct results *results, double seconds, int log);
void bench_prepare(struct options *options, const struct results *results);
bool bench_run(const struct options *options, struct results *results, double seconds, int log);
