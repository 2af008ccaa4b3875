/*
 * The benchmark's random data. Inputs are integers so small that their sums are exact in any order,
 * so results are compared bit for bit. They repeat with a prime period, so that checking a gigabyte
 * costs no more than copying it. Each rank's process has its own copy.
 */
#pragma once

#include "tools/bench/backend.h"
#include "tools/bench/library.h"

enum {
    PERIOD = 65521
};

struct data {
    enum element element;
    uint32_t inputs[PERIOD]; /* packed elements; each rank starts at another offset */
    uint32_t sums[PERIOD];
};

void data_make(struct data *data, enum element element, int ranks);

void data_fill(const struct data *data, const struct backend *backend, int rank, char *input,
               size_t bytes);

/* Ends the process if the output is wrong. */
void data_check(const struct data *data, const struct backend *backend,
                const struct library *library, const struct bench_case *call, const char *output);
