/* The page's pictures, in SVG. The page has the styles of their classes. These functions only
 * read their arguments. */
#pragma once

#include "tools/validate/validate.h"

/* The GPUs under their switch, in their NUMA nodes, each over its nearest NIC. */
void draw_machine(FILE *file, const struct tutti_machine *machine);

enum quantity {
    TIME,
    BANDWIDTH
};

/* Plots one collective. `cases` has one entry for each size in `options`. */
void draw_plot(FILE *file, const struct options *options, const struct bench_case *cases,
               enum quantity quantity);

/* The report's benchmark runs in one mode only, and this is the time in that mode. */
static inline double microseconds_of(const struct options *options, const struct bench_case *call,
                                     int library)
{
    return call->microseconds[library][__builtin_ctz(options->modes)];
}
