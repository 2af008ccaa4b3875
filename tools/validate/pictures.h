/* The page's pictures, in SVG. The page has the styles of their classes. */
#pragma once

#include "tools/validate/validate.h"

/* The GPUs under their switch, in their NUMA nodes, each over its nearest NIC. */
void draw_machine(FILE *file, const struct tutti_machine *machine);

enum quantity {
    TIME,
    BANDWIDTH
};

/* One collective's cases, which follow each other on the board from `cases` on. */
void draw_plot(FILE *file, const struct options *options, const struct bench_case *cases,
               enum quantity quantity);

/* The proof's benchmark has one mode. */
static inline double microseconds_of(const struct options *options, const struct bench_case *call,
                                     int library)
{
    return call->microseconds[library][__builtin_ctz(options->modes)];
}
