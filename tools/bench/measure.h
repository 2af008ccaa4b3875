/* One rank of the benchmark. Each rank's process calls it once, from its only thread. */
#pragma once

#include "tools/bench/options.h"

/* Rank 0 fills in `results`. It also prints each row as it comes, unless the output is JSON. */
void measure_rank(const struct options *options, struct results *results, int number);
