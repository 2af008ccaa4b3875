/* The life of one rank of the benchmark. */
#pragma once

#include "tools/bench/agenda.h"

/* Rank 0 writes the results on the board and, unless they are to be JSON, prints them as they come.
 */
void measure_rank(const struct agenda *agenda, struct board *board, int number);
