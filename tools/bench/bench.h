/* tutti bench: starts ranks, and checks and times collectives on one or two NCCL-ABI libraries. */
#pragma once

#include "tools/bench/agenda.h"

int bench_command(int argc, char **argv);

/* Its stages. The board is in shared memory. Those that start processes end as crew_run does. */
bool bench_survey(struct board *board, double seconds, int log);
void bench_prepare(struct agenda *agenda, const struct board *board);
bool bench_run(const struct agenda *agenda, struct board *board, double seconds, int log);
