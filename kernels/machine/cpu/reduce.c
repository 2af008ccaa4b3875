/* Reductions of every type and operator on a CPU. The loops over elements are free of branches, so
 * that the compiler turns them into vector code. */
#include "kernels/machine/cpu/reduce.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* The loader picks a clone before a sanitizer's runtime has started, which crashes TSan. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

ALWAYS_INLINE float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

ALWAYS_INLINE uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A float of 8 or 16 bits. Magnitudes above `infinity` are NaN. */
struct format {
    uint32_t sign;
    uint32_t fraction_bits;
    uint32_t bias;
    uint32_t largest; /* what rounding saturates at */
    uint32_t infinity;
    bool has_infinity;
};

#define FLOAT16 ((struct format){0x8000, 10, 15, 0x7c00, 0x7c00, true})
#define E5M2 ((struct format){0x80, 2, 15, 0x7b, 0x7c, true})
#define E4M3 ((struct format){0x80, 3, 7, 0x7e, 0x7e, false})

ALWAYS_INLINE float widen_small(uint32_t bits, struct format format)
{
    uint32_t magnitude = bits & (format.sign - 1);
    float smallest = float_of((128 - format.bias - format.fraction_bits) << 23);
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * smallest);
    uint32_t wide = (magnitude << (23 - format.fraction_bits)) + ((127 - format.bias) << 23);
    wide = magnitude >> format.fraction_bits == 0 ? subnormal : wide;
    wide = format.has_infinity && magnitude == format.infinity ? 0x7f800000 : wide;
    wide = magnitude > format.infinity ? 0x7fffffff : wide;
    return float_of(wide | (bits & format.sign ? 0x80000000 : 0));
}

/* Rounds to the nearest value, and ties to the even one. */
ALWAYS_INLINE uint32_t narrow_small(float value, struct format format)
{
    uint32_t magnitude = bits_of(value) & 0x7fffffff;
    uint32_t dropped = 23 - format.fraction_bits;
    uint32_t rounding = (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    uint32_t narrow = (magnitude - ((127 - format.bias) << 23) + rounding) >> dropped;
    /* Adding a number whose last bit is worth the smallest subnormal makes the adder round. */
    uint32_t magic = (151 - format.bias - format.fraction_bits) << 23;
    uint32_t subnormal = bits_of(float_of(magnitude) + float_of(magic)) - magic;
    narrow = magnitude < (128 - format.bias) << 23 ? subnormal : narrow;
    narrow = narrow > format.largest ? format.largest : narrow;
    narrow |= bits_of(value) >> 31 ? format.sign : 0;
    return magnitude > 0x7f800000 ? format.sign - 1 : narrow;
}

ALWAYS_INLINE uint32_t narrow_bfloat16(float value)
{
    uint32_t bits = bits_of(value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* As on the GPU, a NaN loses to any number, and -0 is less than +0. */
#define FLOAT_MAX(a, b) (((a) != (a)) | ((b) > (a)) | (((b) == (a)) & (1 / (a) < 0)) ? (b) : (a))
#define FLOAT_MIN(a, b) (((a) != (a)) | ((b) < (a)) | (((b) == (a)) & (1 / (a) > 0)) ? (b) : (a))
#define INTEGER_MAX(a, b) ((b) > (a) ? (b) : (a))
#define INTEGER_MIN(a, b) ((b) < (a) ? (b) : (a))

enum {
    BATCH = 512 /* elements whose accumulators stay in the first-level cache */
};

#define EACH(statement)                      \
    for (size_t at = 0; at < length; at++) { \
        Stored x = from[at];                 \
        statement;                           \
    }

/* An average of integers cannot be out of range. */
#define INTEGER_KEEP_FINITE(Wide, widen, largest)

/* An average of finite floats is finite. Where the sum has overflowed, it is taken again from
 * scaled inputs, and what rounding has taken past the largest value is brought back. */
#define FLOAT_KEEP_FINITE(Wide, widen, largest)                                          \
    for (size_t at = 0; at < length; at++) {                                             \
        outliers += !(total[at] <= (largest)) | (total[at] < -(largest));                \
    }                                                                                    \
    for (size_t at = 0; at < length && outliers > 0; at++) {                             \
        Wide average = total[at];                                                        \
        Wide scale = 1;                                                                  \
        if (!isfinite(average)) {                                                        \
            scale = TUTTI_AVERAGE_SCALE;                                                 \
            average = 0;                                                                 \
            for (uint32_t source = 0; source < count; source++) {                        \
                Stored x = ((const Stored *)sources[source])[start + at];                \
                average += (widen) / scale;                                              \
            }                                                                            \
            average /= (Wide)reduction.ranks;                                            \
        }                                                                                \
        bool is_past = isfinite(average) && fabs((double)(average * scale)) > (largest); \
        total[at] = is_past ? (average > 0 ? (largest) : -(largest)) : average * scale;  \
    }

/* `widen` is an expression in x, and `narrow` one in y. Sums and products are taken in `Ring`,
 * which is unsigned for integers so that they wrap. */
// NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression, bugprone-signed-char-misuse)
#define DEFINE_REDUCE(name, StoredType, Wide, Ring, KIND, widen, narrow, largest)              \
    VECTORISED static bool name(void *target, const void *const *sources, uint32_t count,      \
                                size_t start, size_t length, struct tutti_reduction reduction) \
    {                                                                                          \
        typedef StoredType __attribute__((may_alias)) Stored;                                  \
        uint32_t outliers = 0;                                                                 \
        Wide total[BATCH];                                                                     \
        for (uint32_t source = 0; source < count; source++) {                                  \
            const Stored *from = (const Stored *)sources[source] + start;                      \
            Ring scale = 1;                                                                    \
            if (reduction.op == TUTTI_SCALED_SUM) {                                            \
                Stored x = *(const Stored *)&reduction.scalars[source];                        \
                scale = (Ring)(widen);                                                         \
            }                                                                                  \
            if (source == 0) {                                                                 \
                EACH(total[at] = (Wide)((Ring)(widen) * scale))                                \
            } else if (reduction.op == TUTTI_PRODUCT) {                                        \
                EACH(total[at] = (Wide)((Ring)total[at] * (Ring)(widen)))                      \
            } else if (reduction.op == TUTTI_MAX) {                                            \
                EACH(total[at] = KIND##_MAX(total[at], (widen)))                               \
            } else if (reduction.op == TUTTI_MIN) {                                            \
                EACH(total[at] = KIND##_MIN(total[at], (widen)))                               \
            } else {                                                                           \
                EACH(total[at] = (Wide)((Ring)total[at] + (Ring)(widen) * scale))              \
            }                                                                                  \
        }                                                                                      \
        for (size_t at = 0; at < length && reduction.op == TUTTI_AVERAGE; at++) {              \
            total[at] = (Wide)(total[at] / (Wide)reduction.ranks);                             \
        }                                                                                      \
        if (reduction.op == TUTTI_AVERAGE) {                                                   \
            KIND##_KEEP_FINITE(Wide, widen, largest)                                           \
        }                                                                                      \
        for (size_t at = 0; at < length; at++) {                                               \
            Wide y = total[at];                                                                \
            ((Stored *)target)[start + at] = (Stored)(narrow);                                 \
        }                                                                                      \
        return outliers == 0;                                                                  \
    }

// NOLINTBEGIN(clang-analyzer-core.*, bugprone-narrowing-conversions): there is always a source
DEFINE_REDUCE(reduce_int8, int8_t, int8_t, uint8_t, INTEGER, x, y, 0)
DEFINE_REDUCE(reduce_uint8, uint8_t, uint8_t, uint8_t, INTEGER, x, y, 0)
DEFINE_REDUCE(reduce_int32, int32_t, int32_t, uint32_t, INTEGER, x, y, 0)
DEFINE_REDUCE(reduce_uint32, uint32_t, uint32_t, uint32_t, INTEGER, x, y, 0)
DEFINE_REDUCE(reduce_int64, int64_t, int64_t, uint64_t, INTEGER, x, y, 0)
DEFINE_REDUCE(reduce_uint64, uint64_t, uint64_t, uint64_t, INTEGER, x, y, 0)
DEFINE_REDUCE(reduce_float32, float, float, float, FLOAT, x, y, FLT_MAX)
DEFINE_REDUCE(reduce_float64, double, double, double, FLOAT, x, y, DBL_MAX)
DEFINE_REDUCE(reduce_bfloat16, uint16_t, float, float, FLOAT, float_of((uint32_t)x << 16),
              narrow_bfloat16(y), 0x1.fep127F)
DEFINE_REDUCE(reduce_float16, uint16_t, float, float, FLOAT, widen_small(x, FLOAT16),
              narrow_small(y, FLOAT16), 65504.0F)
DEFINE_REDUCE(reduce_e4m3, uint8_t, float, float, FLOAT, widen_small(x, E4M3),
              narrow_small(y, E4M3), FLT_MAX)
DEFINE_REDUCE(reduce_e5m2, uint8_t, float, float, FLOAT, widen_small(x, E5M2),
              narrow_small(y, E5M2), FLT_MAX)
// NOLINTEND(clang-analyzer-core.*, bugprone-narrowing-conversions)
// NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression, bugprone-signed-char-misuse)

bool tutti_cpu_reduce(void *target, const void *const *sources, uint32_t count, size_t bytes,
                      struct tutti_reduction reduction)
{
    static bool (*const reducers[TUTTI_TYPES])(void *, const void *const *, uint32_t, size_t,
                                               size_t, struct tutti_reduction) = {
        [TUTTI_INT8] = reduce_int8,        [TUTTI_UINT8] = reduce_uint8,
        [TUTTI_INT32] = reduce_int32,      [TUTTI_UINT32] = reduce_uint32,
        [TUTTI_INT64] = reduce_int64,      [TUTTI_UINT64] = reduce_uint64,
        [TUTTI_FLOAT16] = reduce_float16,  [TUTTI_FLOAT32] = reduce_float32,
        [TUTTI_FLOAT64] = reduce_float64,  [TUTTI_BFLOAT16] = reduce_bfloat16,
        [TUTTI_FLOAT8_E4M3] = reduce_e4m3, [TUTTI_FLOAT8_E5M2] = reduce_e5m2,
    };
    size_t elements = bytes / tutti_type_bytes(reduction.type);
    bool in_range = true;
    for (size_t start = 0; start < elements; start += BATCH) {
        size_t length = elements - start < BATCH ? elements - start : BATCH;
        in_range &= reducers[reduction.type](target, sources, count, start, length, reduction);
    }
    return in_range;
}
