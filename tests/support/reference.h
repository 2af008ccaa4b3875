/* What a reduction should give, worked out an element at a time and with none of the library's
 * code. An element is its bits, in the low end of a word. Any thread may call these. */
#pragma once

#include <stdbool.h>

#include "tutti.h"

enum {
    SCALED_SUM = TUTTI_BUILT_IN_OPS,
    OPERATORS
};

size_t type_bytes(tutti_type type);
bool type_is_float(tutti_type type);

double reference_decode(tutti_type type, uint64_t bits);

/* To the nearest value, and ties to the even one. The 8-bit floats saturate. */
uint64_t reference_encode(tutti_type type, double value);

/* `nodes` has a letter for each rank's node, or is NULL. Floats are right for up to four nodes. */
uint64_t reference_reduce(tutti_type type, int op, const uint64_t *elements,
                          const uint64_t *scalars, int ranks, const char *nodes);
