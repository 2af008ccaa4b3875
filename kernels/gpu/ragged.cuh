/* The fast loop again, with what that leaves out to stay short: vectors at any even address, as
 * behind an odd count; averages over any number of ranks; and sums of 32-bit integers. */
#pragma once

#include "kernels/gpu/landing.cuh"

/* A vector as its loads bring it: in four words or, between two halves, in three. */
struct tutti_scraps {
    uint32_t words[5];
};

/* Narrow loads touch no byte outside the vector, and the first-level cache merges them. */
template <uint32_t alignment> TUTTI_INLINE tutti_scraps tutti_load_scraps(const char *at)
{
    const uint16_t *halves = reinterpret_cast<const uint16_t *>(at);
    const uint32_t *words = reinterpret_cast<const uint32_t *>(at + alignment % 4);
    if constexpr (alignment == TUTTI_VECTOR_BYTES) {
        uint4 vector = __ldcs(reinterpret_cast<const uint4 *>(at));
        return {vector.x, vector.y, vector.z, vector.w};
    } else if constexpr (alignment == 4) {
        return {__ldcs(words), __ldcs(words + 1), __ldcs(words + 2), __ldcs(words + 3)};
    } else {
        return {__ldcs(halves), __ldcs(words), __ldcs(words + 1), __ldcs(words + 2),
                __ldcs(halves + 7)};
    }
}

TUTTI_INLINE uint4 tutti_join_scraps(tutti_scraps scraps, bool has_halves)
{
    const uint32_t *words = scraps.words;
    uint32_t rest = has_halves ? 0x5432 : 0x3210;
    return {__byte_perm(words[0], words[1], has_halves ? 0x5410 : 0x3210),
            __byte_perm(words[1], words[2], rest), __byte_perm(words[2], words[3], rest),
            __byte_perm(words[3], words[4], rest)};
}

/* A lane that is past the end loads the last vector again, which spares a branch. */
template <uint32_t alignment, uint32_t depth>
TUTTI_INLINE void tutti_load_row(tutti_scraps (&row)[depth], const char *source, uint32_t bytes)
{
    uint32_t offset = threadIdx.x % TUTTI_LANES * TUTTI_VECTOR_BYTES;
    TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
    {
        row[index] = tutti_load_scraps<alignment>(
            source + min(offset + index * tutti_warp_bytes, bytes - TUTTI_VECTOR_BYTES));
    }
}

template <uint32_t rows, uint32_t depth>
TUTTI_INLINE void tutti_load_ragged(uint4 (&vectors)[rows][depth], const tutti_places *places,
                                    uint32_t sources, uint32_t start, uint32_t bytes)
{
    tutti_scraps scraps[rows][depth] = {};
    bool has_halves[rows] = {};
    TUTTI_UNROLLED for (uint32_t row = 0; row < rows; row++)
    {
        const char *source = places->sources[row] + start;
        if (row > rows / 2 && row >= sources) {
            continue;
        }
        has_halves[row] = tutti_misalignment(source, 4) != 0;
        if (tutti_misalignment(source, TUTTI_VECTOR_BYTES) == 0) {
            tutti_load_row<TUTTI_VECTOR_BYTES>(scraps[row], source, bytes);
        } else if (has_halves[row]) {
            tutti_load_row<2>(scraps[row], source, bytes);
        } else {
            tutti_load_row<4>(scraps[row], source, bytes);
        }
    }
    __syncwarp(); /* so that all loads are in flight before the first is used */
    TUTTI_UNROLLED for (uint32_t at = 0; at < rows * depth; at++)
    {
        vectors[at / depth][at % depth] =
            tutti_join_scraps(scraps[at / depth][at % depth], has_halves[at / depth]);
    }
}

/* Leaves the result in the first row. */
template <uint32_t rows, uint32_t depth>
TUTTI_INLINE void tutti_sum_ragged(uint4 (&vectors)[rows][depth], uint32_t sources,
                                   tutti_reduction reduction)
{
    tutti_with_type(reduction.type, [&](auto stored) {
        using Stored = decltype(stored);
        if constexpr (sizeof stored == 2 || sizeof stored == 4) {
            TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
            {
                vectors[0][index] =
                    tutti_sum_rows<Stored>(vectors, index, sources).finish(reduction);
            }
        }
    });
}

/* Narrow stores would each write parts of sectors, so a misaligned target goes by the landing. */
template <uint32_t depth>
TUTTI_INLINE void tutti_store_ragged(const uint4 (&row)[depth], const tutti_places *places,
                                     tutti_tile tile, uint32_t start, uint32_t bytes)
{
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    uint32_t unaligned = 0;
    TUTTI_ROLLED for (uint32_t place = 0; place < tile.targets; place++)
    {
        char *target = places->targets[place] + start;
        if (tutti_misalignment(target, TUTTI_VECTOR_BYTES) != 0) {
            unaligned |= 1U << place;
            continue;
        }
        TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
        {
            uint32_t offset = (index * TUTTI_LANES + lane) * TUTTI_VECTOR_BYTES;
            if (offset < bytes) {
                tutti_store_vector(target + offset, row[index], tile.user_targets >> place & 1);
            }
        }
    }
    if (unaligned == 0) {
        return;
    }
    TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
    {
        tutti_landing()[index * TUTTI_LANES + lane] = row[index];
    }
    __syncwarp();
    for (; unaligned != 0; unaligned &= unaligned - 1) {
        tutti_deliver_unaligned(places->targets[__ffs(unaligned) - 1] + start, tutti_landing(),
                                bytes);
    }
    __syncwarp();
}

template <uint32_t rows>
TUTTI_INLINE void tutti_ragged_tile(const tutti_places *places, tutti_tile tile,
                                    tutti_reduction reduction)
{
    constexpr uint32_t depth = tutti_lane_vectors / rows;
    TUTTI_ROLLED for (uint32_t start = 0; start < tile.bytes; start += depth * tutti_warp_bytes)
    {
        uint32_t bytes = min(tile.bytes - start, depth * tutti_warp_bytes);
        uint4 vectors[rows][depth];
        tutti_load_ragged(vectors, places, tile.sources, start, bytes);
        if constexpr (rows > 1) {
            tutti_sum_ragged(vectors, tile.sources, reduction);
        }
        tutti_store_ragged(vectors[0], places, tile, start, bytes);
    }
}

TUTTI_COLD void tutti_move_ragged(const tutti_places *places, tutti_tile tile,
                                  tutti_reduction reduction)
{
    __builtin_assume(__isShared(places));
    if (tile.sources > 4) {
        tutti_ragged_tile<8>(places, tile, reduction);
    } else if (tile.sources > 2) {
        tutti_ragged_tile<4>(places, tile, reduction);
    } else if (tile.sources > 1) {
        tutti_ragged_tile<2>(places, tile, reduction);
    } else {
        tutti_ragged_tile<1>(places, tile, reduction);
    }
}

/* Returns false, having done nothing, if the tile is not one for this loop. */
TUTTI_INLINE bool tutti_try_ragged(const tutti_places *places, tutti_tile tile,
                                   tutti_reduction reduction)
{
    if (!tutti_is_vectors_at(places, tile, 2) ||
        (tile.reduces && !tutti_folds_in_registers(reduction.type, reduction.op, tile.sources))) {
        return false;
    }
    tutti_move_ragged(places, tile, reduction);
    return true;
}
