/*
 * The GPU's general loop. A warp lands a tile's sources in shared memory, a row each, folds the
 * rows, and delivers the first row to the targets. Asynchronous copies keep the whole landing in
 * flight for any number of sources, and only the fold depends on the type.
 */
#pragma once

#include "kernels/gpu/stream.cuh"

constexpr uint32_t tutti_landing_vectors = TUTTI_LANDING_BYTES / TUTTI_VECTOR_BYTES;

/* `fan` is the most sources, or targets, that a tile will have. */
TUTTI_INLINE uint32_t tutti_tile_bytes(uint32_t fan)
{
    return TUTTI_LANDING_BYTES >> tutti_log2_ceiling(fan);
}

TUTTI_INLINE uint32_t tutti_shared_address(const void *at)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(at));
}

TUTTI_INLINE void tutti_land_vector(uint4 *to, const char *from)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(tutti_shared_address(to)),
                 "l"(from));
}

TUTTI_INLINE void tutti_land_word(uint32_t *to, const char *from)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(tutti_shared_address(to)),
                 "l"(from));
}

TUTTI_INLINE uint32_t tutti_misalignment(const void *at, uint32_t alignment)
{
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(at)) % alignment;
}

/* The vector that starts `shift` bytes into the first of two. */
TUTTI_INLINE uint4 tutti_shift_vectors(uint4 low, uint4 high, uint32_t shift)
{
    uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    TUTTI_UNROLLED for (uint32_t index = 0; index < 6; index++)
    {
        words[index] = shift & 8 ? words[index + 2] : words[index];
    }
    TUTTI_UNROLLED for (uint32_t index = 0; index < 5; index++)
    {
        words[index] = shift & 4 ? words[index + 1] : words[index];
    }
    uint32_t bits = shift % 4 * 8;
    return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
            __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], words[4], bits)};
}

/* For a warp. Copies between global and shared memory at any alignment, in vectors that are aligned
 * at both ends, and touches no byte outside the range. That leaves a lane a byte at each edge. */
TUTTI_INLINE void tutti_copy_unaligned(char *to, const char *from, uint32_t bytes)
{
    constexpr uint32_t size = TUTTI_VECTOR_BYTES;
    constexpr uint32_t depth = 2;
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    uint32_t head = min(bytes, 2 * size - tutti_misalignment(to, size));
    uint32_t vectors = bytes < head + size ? 0 : (bytes - head - size) / size;
    uint32_t shift = tutti_misalignment(from + head, size);
    uint32_t tail = head + vectors * size + lane;
    auto *source = reinterpret_cast<const uint4 *>(from + head - shift);
    auto *target = reinterpret_cast<uint4 *>(to + head);
    char edges[] = {lane < head ? from[lane] : '\0', tail < bytes ? from[tail] : '\0'};
    TUTTI_ROLLED for (uint32_t first = lane; first < vectors; first += depth * TUTTI_LANES)
    {
        uint4 low[depth], high[depth];
        TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
        {
            uint32_t vector = min(first + index * TUTTI_LANES, vectors - 1);
            low[index] = source[vector];
            high[index] = source[vector + 1];
        }
        TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
        {
            if (first + index * TUTTI_LANES < vectors) {
                target[first + index * TUTTI_LANES] =
                    tutti_shift_vectors(low[index], high[index], shift);
            }
        }
    }
    if (lane < head) {
        to[lane] = edges[0];
    }
    if (tail < bytes) {
        to[tail] = edges[1];
    }
}

TUTTI_COLD void tutti_land_unaligned(uint4 *row, const char *source, uint32_t bytes)
{
    __builtin_assume(__isShared(row));
    __builtin_assume(__isGlobal(source));
    if ((tutti_misalignment(source, 4) | bytes % 4) != 0) {
        tutti_copy_unaligned(reinterpret_cast<char *>(row), source, bytes);
        return;
    }
    for (uint32_t word = threadIdx.x % TUTTI_LANES; word < bytes / 4; word += TUTTI_LANES) {
        tutti_land_word(reinterpret_cast<uint32_t *>(row) + word, source + 4 * word);
    }
}

TUTTI_COLD void tutti_deliver_unaligned(char *target, const uint4 *row, uint32_t bytes)
{
    __builtin_assume(__isShared(row));
    __builtin_assume(__isGlobal(target));
    tutti_copy_unaligned(target, reinterpret_cast<const char *>(row), bytes);
}

/* A bit for each of the first `count` places that can be accessed in whole, aligned vectors. */
TUTTI_INLINE uint32_t tutti_aligned_places(const char *const *places, uint32_t count,
                                           uint32_t bytes)
{
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    return __ballot_sync(~0U,
                         lane < count && (tutti_misalignment(places[lane], 16) | bytes % 16) == 0);
}

/* Calls `visit` with the place and the index of each of this lane's vectors, in the chosen rows. */
template <typename Visit>
TUTTI_INLINE void tutti_for_vectors(tutti_tile tile, uint32_t rows, Visit visit)
{
    uint32_t shift = tutti_log2_ceiling(tile.capacity / TUTTI_VECTOR_BYTES);
    TUTTI_UNROLLED for (uint32_t index = 0; index < tutti_lane_vectors; index++)
    {
        uint32_t item = index * TUTTI_LANES + threadIdx.x % TUTTI_LANES;
        uint32_t place = item >> shift;
        uint32_t vector = item - (place << shift);
        if ((rows >> place & 1) && vector * TUTTI_VECTOR_BYTES < tile.bytes) {
            visit(place, vector, item);
        }
    }
}

TUTTI_INLINE uint32_t tutti_first_bits(uint32_t count)
{
    return __funnelshift_lc(~0U, 0, count);
}

TUTTI_INLINE void tutti_land(uint4 *landing, const tutti_places *places, tutti_tile tile)
{
    uint32_t aligned = tutti_aligned_places(places->sources, tile.sources, tile.bytes);
    tutti_for_vectors(tile, aligned, [&](uint32_t place, uint32_t vector, uint32_t item) {
        tutti_land_vector(landing + item, places->sources[place] + vector * TUTTI_VECTOR_BYTES);
    });
    for (uint32_t rest = tutti_first_bits(tile.sources) & ~aligned; rest != 0; rest &= rest - 1) {
        uint32_t place = __ffs(rest) - 1;
        tutti_land_unaligned(landing + place * (tile.capacity / TUTTI_VECTOR_BYTES),
                             places->sources[place], tile.bytes);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

TUTTI_INLINE void tutti_deliver(const uint4 *row, const tutti_places *places, tutti_tile tile)
{
    uint32_t unicast = tutti_first_bits(tile.targets) & (tile.multicast_target ? ~1U : ~0U);
    uint32_t aligned = tutti_aligned_places(places->targets, tile.targets, tile.bytes) & unicast;
    tutti_for_vectors(tile, aligned, [&](uint32_t place, uint32_t vector, uint32_t) {
        tutti_store_vector(places->targets[place] + vector * TUTTI_VECTOR_BYTES, row[vector],
                           tile.user_targets >> place & 1);
    });
    for (uint32_t rest = unicast & ~aligned; rest != 0; rest &= rest - 1) {
        tutti_deliver_unaligned(places->targets[__ffs(rest) - 1], row, tile.bytes);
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

TUTTI_COLD void tutti_move_landed(const tutti_places *places, tutti_tile tile,
                                  tutti_reduction reduction)
{
    extern __shared__ uint4 tutti_landings[];
    __builtin_assume(__isShared(places));
    __builtin_assume(__isShared(reduction.scalars));
    uint4 *landing = tutti_landings + threadIdx.x / TUTTI_LANES * tutti_landing_vectors;
    if (tile.multicast_source) {
        tutti_land_multicast(landing, places->sources[0], tile.bytes, reduction.type);
    } else {
        tutti_land(landing, places, tile);
    }
    __syncwarp();
    if (tile.reduces && !(tile.multicast_source && reduction.op == TUTTI_SUM)) {
        tutti_fold_rows(landing, tile.sources, tile.capacity / TUTTI_VECTOR_BYTES,
                        (tile.bytes + TUTTI_VECTOR_BYTES - 1) / TUTTI_VECTOR_BYTES, reduction);
        __syncwarp();
    }
    if (tile.multicast_target) {
        tutti_deliver_multicast(places->targets[0], landing, tile.bytes);
    }
    tutti_deliver(landing, places, tile);
}

TUTTI_INLINE void tutti_move(const tutti_places *places, tutti_tile tile, tutti_reduction reduction)
{
    if (!tutti_try_stream(places, tile, reduction)) {
        tutti_move_landed(places, tile, reduction);
    }
    if (!tile.multicast_source) {
        tutti_discard_rings(places, tile);
    }
}
