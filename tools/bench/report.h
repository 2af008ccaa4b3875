/* The benchmark's results, as a table or as JSON. These functions only read their arguments. */
#pragma once

#include <stdio.h>

#include "tools/bench/options.h"

/* The rate on the busiest link of an ideal algorithm, in GB/s, as nccl-tests defines it. */
double bus_bandwidth(const struct bench_case *call, int ranks, double microseconds);

void report_heading(const struct options *options, const struct results *results);
void report_row(const struct options *options, const struct bench_case *call);
void report_json(FILE *file, const struct options *options, const struct results *results);
