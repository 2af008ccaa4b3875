/* The reference reductions, in plain double and integer arithmetic. */
#include "tests/support/reference.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

static const struct {
    size_t bytes;
    bool is_signed;
    int exponent_bits; /* of the small floats */
    int fraction_bits;
} types[TUTTI_TYPES] = {
    [TUTTI_INT8] = {1, .is_signed = true},  [TUTTI_UINT8] = {.bytes = 1},
    [TUTTI_INT32] = {4, .is_signed = true}, [TUTTI_UINT32] = {.bytes = 4},
    [TUTTI_INT64] = {8, .is_signed = true}, [TUTTI_UINT64] = {.bytes = 8},
    [TUTTI_FLOAT16] = {2, true, 5, 10},     [TUTTI_FLOAT32] = {.bytes = 4},
    [TUTTI_FLOAT64] = {.bytes = 8},         [TUTTI_BFLOAT16] = {2, true, 8, 7},
    [TUTTI_FLOAT8_E4M3] = {1, true, 4, 3},  [TUTTI_FLOAT8_E5M2] = {1, true, 5, 2},
};

/* Every non-negative value of each small float, in order, as if there were no infinity or NaN. */
static double magnitudes[TUTTI_TYPES][1 << 15];

static void list_magnitudes(void)
{
    for (int type = 0; type < TUTTI_TYPES; type++) {
        int fraction_bits = types[type].fraction_bits;
        for (int bits = 0; fraction_bits > 0 && bits < 1 << (8 * types[type].bytes - 1); bits++) {
            int bias = (1 << (types[type].exponent_bits - 1)) - 1;
            int exponent = bits >> fraction_bits;
            double fraction = ldexp(bits % (1 << fraction_bits), -fraction_bits);
            magnitudes[type][bits] =
                exponent == 0 ? ldexp(fraction, 1 - bias) : ldexp(1 + fraction, exponent - bias);
        }
    }
}

static const double *magnitudes_of(tutti_type type)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_magnitudes);
    return magnitudes[type];
}

size_t type_bytes(tutti_type type)
{
    return types[type].bytes;
}

bool type_is_float(tutti_type type)
{
    return type >= TUTTI_FLOAT16;
}

static uint64_t sign_bit(tutti_type type)
{
    return (uint64_t)1 << (8 * types[type].bytes - 1);
}

/* The first magnitude that is not a finite number. E4M3 has no infinity, and one NaN. */
static uint64_t first_special(tutti_type type)
{
    return type == TUTTI_FLOAT8_E4M3 ? 0x7f : sign_bit(type) - (1U << types[type].fraction_bits);
}

double reference_decode(tutti_type type, uint64_t bits)
{
    uint32_t low = (uint32_t)bits;
    double wide;
    float single;
    memcpy(&wide, &bits, sizeof wide);
    memcpy(&single, &low, sizeof single);
    if (type == TUTTI_FLOAT64 || type == TUTTI_FLOAT32) {
        return type == TUTTI_FLOAT64 ? wide : single;
    }
    uint64_t magnitude = bits % sign_bit(type);
    double value = magnitudes_of(type)[magnitude];
    if (magnitude >= first_special(type)) {
        value = magnitude == first_special(type) && type != TUTTI_FLOAT8_E4M3 ? INFINITY : NAN;
    }
    return bits & sign_bit(type) ? -value : value;
}

static uint64_t encode_small(tutti_type type, double value)
{
    const double *table = magnitudes_of(type);
    uint64_t low = 0;
    uint64_t high = first_special(type) - (types[type].bytes == 1 ? 1 : 0);
    double size = fmin(fabs(value), table[high]);
    if (isnan(value)) {
        return sign_bit(type) - 1;
    }
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;
        bool is_below = table[middle] <= size;
        low = is_below ? middle : low;
        high = is_below ? high : middle;
    }
    double midpoint = (table[low] + table[high]) / 2;
    uint64_t nearest = size < midpoint || (size == midpoint && low % 2 == 0) ? low : high;
    return nearest | (signbit(value) ? sign_bit(type) : 0);
}

uint64_t reference_encode(tutti_type type, double value)
{
    uint64_t bits = 0;
    if (type == TUTTI_FLOAT64) {
        memcpy(&bits, &value, sizeof value);
    } else if (type == TUTTI_FLOAT32) {
        float single = (float)value;
        memcpy(&bits, &single, sizeof single);
    } else {
        bits = encode_small(type, value);
    }
    return bits;
}

/* One operation on floats, done in double and then rounded, gives what it gives done in float. */
static double rounded(tutti_type type, double value)
{
    return type == TUTTI_FLOAT64 ? value : (float)value;
}

static double extreme(int op, double a, double b)
{
    if (a == 0 && b == 0) {
        return (signbit(a) != 0) == (op == TUTTI_MIN) ? a : b;
    }
    if (isnan(a) || isnan(b)) {
        return isnan(a) ? b : a;
    }
    return (a < b) == (op == TUTTI_MIN) ? a : b;
}

/* A sum that has overflowed is taken again from inputs that are divided by 2^13. The average of
 * finite values stays at or below the largest finite value. */
static double average_of(tutti_type type, const uint64_t *elements, int count, double sum,
                         int ranks)
{
    double largest = type == TUTTI_FLOAT64   ? DBL_MAX
                     : type == TUTTI_FLOAT32 ? FLT_MAX
                                             : magnitudes_of(type)[first_special(type) - 1];
    int exponent = isfinite(sum) ? 0 : 13;
    for (int rank = 0; rank < count && exponent > 0; rank++) {
        double next = rounded(type, ldexp(reference_decode(type, elements[rank]), -exponent));
        sum = rank == 0 ? next : rounded(type, sum + next);
    }
    double average = rounded(type, sum / ranks);
    return isfinite(average) ? fmax(-largest, fmin(ldexp(average, exponent), largest)) : average;
}

static uint64_t reduce_floats(tutti_type type, int op, const uint64_t *elements,
                              const uint64_t *scalars, int count, int ranks)
{
    double total = 0;
    for (int rank = 0; rank < count; rank++) {
        double next = reference_decode(type, elements[rank]);
        if (op == SCALED_SUM) {
            next = rounded(type, next * reference_decode(type, scalars[rank]));
        }
        if (rank == 0) {
            total = next;
        } else if (op == TUTTI_MIN || op == TUTTI_MAX) {
            total = extreme(op, total, next);
        } else {
            total = rounded(type, op == TUTTI_PRODUCT ? total * next : total + next);
        }
    }
    return reference_encode(
        type, op == TUTTI_AVERAGE ? average_of(type, elements, count, total, ranks) : total);
}

static __int128 integer_of(tutti_type type, uint64_t bits)
{
    __int128 sign = sign_bit(type);
    __int128 value = bits % (2 * sign);
    return types[type].is_signed && value >= sign ? value - 2 * sign : value;
}

static uint64_t reduce_integers(tutti_type type, int op, const uint64_t *elements,
                                const uint64_t *scalars, int ranks)
{
    uint64_t total = op == TUTTI_PRODUCT ? 1 : op == TUTTI_MIN || op == TUTTI_MAX ? elements[0] : 0;
    for (int rank = 0; rank < ranks; rank++) {
        uint64_t next = elements[rank] * (op == SCALED_SUM ? scalars[rank] : 1);
        if (op == TUTTI_MIN || op == TUTTI_MAX) {
            bool less = integer_of(type, next) < integer_of(type, total);
            total = less == (op == TUTTI_MIN) ? next : total;
        } else {
            total = op == TUTTI_PRODUCT ? total * next : total + next;
        }
    }
    return op == TUTTI_AVERAGE ? (uint64_t)(integer_of(type, total) / ranks) : total;
}

/* Each node reduces, scales or divides its own elements and rounds. Then the nodes are combined, in
 * the order of their lowest ranks. */
static uint64_t reduce_by_node(tutti_type type, int op, const uint64_t *elements,
                               const uint64_t *scalars, int ranks, const char *nodes)
{
    uint64_t parts[TUTTI_NODE_RANKS];
    int part_count = 0;
    for (int first = 0; first < ranks; first++) {
        uint64_t own[2][TUTTI_NODE_RANKS];
        int count = 0;
        if (strchr(nodes, nodes[first]) != nodes + first) {
            continue;
        }
        for (int rank = first; rank < ranks; rank++) {
            own[0][count] = elements[rank];
            own[1][count] = scalars[rank];
            count += nodes[rank] == nodes[first];
        }
        parts[part_count++] = reduce_floats(type, op, own[0], own[1], count, ranks);
    }
    return reduce_floats(type, op == SCALED_SUM ? TUTTI_SUM : op, parts, parts, part_count, 1);
}

uint64_t reference_reduce(tutti_type type, int op, const uint64_t *elements,
                          const uint64_t *scalars, int ranks, const char *nodes)
{
    if (!type_is_float(type)) {
        return reduce_integers(type, op, elements, scalars, ranks);
    }
    return nodes != NULL ? reduce_by_node(type, op, elements, scalars, ranks, nodes)
                         : reduce_floats(type, op, elements, scalars, ranks, ranks);
}
