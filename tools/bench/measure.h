/* The life of one rank of the benchmark. */
#pragma once

#include "tools/bench/options.h"

/* Rank 0 writes the results on the board and, unless they are to be JSON, prints them as they come.
 */
void measure_rank(const struct options *options, struct results *results, int number);
