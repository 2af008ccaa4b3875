/* The benchmark's results, as a table or as JSON. */
#pragma once

#include "tools/bench/agenda.h"

void report_heading(const struct agenda *agenda, const struct board *board);
void report_row(const struct agenda *agenda, const struct bench_case *call);
void report_json(const struct agenda *agenda, const struct board *board);
