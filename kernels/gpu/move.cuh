/*
 * The GPU's general loop. A warp lands a strip of each source in shared memory, a row each, folds
 * the rows, and delivers the first row to the targets. Asynchronous copies keep the whole landing
 * in flight for any number of sources, and only the fold depends on the type.
 */
#pragma once

#include "kernels/gpu/ragged.cuh"

TUTTI_INLINE bool tutti_is_in_vectors(const char *at, uint32_t bytes)
{
    return (tutti_misalignment(at, TUTTI_VECTOR_BYTES) | bytes % TUTTI_VECTOR_BYTES) == 0;
}

/* Lands that many bytes of each source, from `start` on. */
TUTTI_INLINE void tutti_land(uint4 *landing, const tutti_places *places, uint32_t sources,
                             uint32_t start, uint32_t bytes)
{
    uint32_t stride = tutti_strip_bytes(sources) / TUTTI_VECTOR_BYTES;
    uint32_t unaligned = 0;
    TUTTI_ROLLED for (uint32_t place = 0; place < sources; place++)
    {
        const char *source = places->sources[place] + start;
        if (tutti_is_in_vectors(source, bytes)) {
            tutti_land_vectors(landing + place * stride, source, bytes / TUTTI_VECTOR_BYTES);
        } else {
            unaligned |= 1U << place;
        }
    }
    for (; unaligned != 0; unaligned &= unaligned - 1) { /* these wait, so they come last */
        uint32_t place = __ffs(unaligned) - 1;
        tutti_land_unaligned(landing + place * stride, places->sources[place] + start, bytes);
    }
}

TUTTI_INLINE void tutti_deliver(char *target, const uint4 *row, uint32_t bytes, bool is_users)
{
    if (!tutti_is_in_vectors(target, bytes)) {
        tutti_deliver_unaligned(target, row, bytes);
        return;
    }
    _Pragma("unroll 2") for (uint32_t at = threadIdx.x % TUTTI_LANES;
                             at * TUTTI_VECTOR_BYTES < bytes; at += TUTTI_LANES)
    {
        tutti_store_vector(target + at * TUTTI_VECTOR_BYTES, row[at], is_users);
    }
}

#if __CUDA_ARCH__ >= 900
#define TUTTI_SWITCH_SUM(suffix)                                                               \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add" suffix " {%0, %1, %2, %3}, [%4];" \
                 : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w)                          \
                 : "l"(from))

template <int type>
TUTTI_INLINE void tutti_land_sums(uint4 *row, const char *source, uint32_t bytes)
{
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    uint4 sums[tutti_lane_vectors];
    TUTTI_UNROLLED for (uint32_t index = 0; index < tutti_lane_vectors; index++)
    {
        uint32_t offset = (index * TUTTI_LANES + lane) * TUTTI_VECTOR_BYTES;
        const char *from = source + offset;
        uint4 &sum = sums[index] = {};
        if (offset >= bytes) {
            continue;
        }
        if constexpr (type == TUTTI_FLOAT32) {
            TUTTI_SWITCH_SUM(".v4.f32");
        } else if constexpr (type == TUTTI_BFLOAT16) {
            TUTTI_SWITCH_SUM(".acc::f32.v4.bf16x2");
        } else {
            TUTTI_SWITCH_SUM(".acc::f32.v4.f16x2");
        }
    }
    TUTTI_UNROLLED for (uint32_t index = 0; index < tutti_lane_vectors; index++)
    {
        row[index * TUTTI_LANES + lane] = sums[index];
    }
}

TUTTI_INLINE void tutti_land_multicast(uint4 *row, const char *source, uint32_t bytes,
                                       uint32_t type)
{
    if (type == TUTTI_FLOAT32) {
        tutti_land_sums<TUTTI_FLOAT32>(row, source, bytes);
    } else if (type == TUTTI_BFLOAT16) {
        tutti_land_sums<TUTTI_BFLOAT16>(row, source, bytes);
    } else {
        tutti_land_sums<TUTTI_FLOAT16>(row, source, bytes);
    }
}

/* The store only copies bits, so .f32 serves for every type. */
TUTTI_INLINE void tutti_deliver_multicast(char *target, const uint4 *row, uint32_t bytes)
{
    for (uint32_t at = threadIdx.x % TUTTI_LANES; at * TUTTI_VECTOR_BYTES < bytes;
         at += TUTTI_LANES) {
        uint4 vector = row[at];
        asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(
                         target + at * TUTTI_VECTOR_BYTES),
                     "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w));
    }
}
#else
/* Older GPUs have no multicast, and the driver says so before a kernel could get here. */
TUTTI_INLINE void tutti_land_multicast(uint4 *, const char *, uint32_t, uint32_t)
{
    __trap();
}

TUTTI_INLINE void tutti_deliver_multicast(char *, const uint4 *, uint32_t)
{
    __trap();
}
#endif

TUTTI_COLD void tutti_move_strip(uint4 *landing, const tutti_places *places, tutti_tile tile,
                                 tutti_reduction reduction, uint32_t start)
{
    __builtin_assume(__isShared(landing));
    __builtin_assume(__isShared(places));
    __builtin_assume(__isShared(reduction.scalars));
    uint32_t strip_bytes = tutti_strip_bytes(tile.sources);
    uint32_t bytes = min(tile.bytes - start, strip_bytes);
    if (tile.multicast_source) {
        tutti_land_multicast(landing, places->sources[0] + start, bytes, reduction.type);
    } else {
        tutti_land(landing, places, tile.sources, start, bytes);
    }
    tutti_await_landing();
    if (tile.reduces && !(tile.multicast_source && reduction.op == TUTTI_SUM)) {
        tutti_fold_rows(landing, tile.sources, strip_bytes / TUTTI_VECTOR_BYTES,
                        (bytes + TUTTI_VECTOR_BYTES - 1) / TUTTI_VECTOR_BYTES, reduction);
        __syncwarp();
    }
    if (tile.multicast_target) {
        tutti_deliver_multicast(places->targets[0] + start, landing, bytes);
    }
    TUTTI_ROLLED for (uint32_t place = tile.multicast_target; place < tile.targets; place++)
    {
        tutti_deliver(places->targets[place] + start, landing, bytes,
                      tile.user_targets >> place & 1);
    }
    __syncwarp();
}

TUTTI_INLINE void tutti_move_landed(const tutti_places *places, tutti_tile tile,
                                    tutti_reduction reduction)
{
    TUTTI_ROLLED for (uint32_t start = 0; start < tile.bytes;
                      start += tutti_strip_bytes(tile.sources))
    {
        tutti_move_strip(tutti_landing(), places, tile, reduction, start);
    }
}

TUTTI_INLINE void tutti_move(const tutti_places *places, tutti_tile tile, tutti_reduction reduction)
{
    if (!tutti_try_stream(places, tile, reduction) && !tutti_try_ragged(places, tile, reduction)) {
        tutti_move_landed(places, tile, reduction);
    }
    /* A few blocks are short of instructions, and not of cache. */
    if (!tile.multicast_source && gridDim.x > TUTTI_FEW_BLOCKS) {
        tutti_discard_rings(places, tile);
    }
}
