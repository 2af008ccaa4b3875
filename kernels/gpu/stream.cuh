/* The GPU's fast loop: a warp moves an aligned tile through registers. It serves copies, and the
 * sums of training traffic on up to 8 ranks. ragged.cuh and move.cuh serve the rest. */
#pragma once

constexpr uint32_t tutti_lane_vectors = TUTTI_LANDING_BYTES / TUTTI_VECTOR_BYTES / TUTTI_LANES;
constexpr uint32_t tutti_warp_bytes = TUTTI_LANES * TUTTI_VECTOR_BYTES;

/* A strip of each source fills a warp's registers, or its landing. */
TUTTI_INLINE uint32_t tutti_strip_bytes(uint32_t sources)
{
    return TUTTI_LANDING_BYTES >> tutti_log2_ceiling(sources);
}

/* All that is loaded is read once, and so is what a user is given. Marking it so leaves L2 to the
 * rings, whose data is about to be read. */
TUTTI_INLINE void tutti_store_vector(char *to, uint4 vector, bool is_users)
{
    if (is_users) {
        __stcs(reinterpret_cast<uint4 *>(to), vector);
    } else {
        __stwb(reinterpret_cast<uint4 *>(to), vector);
    }
}

/* Drops the lines of a ring that have been read from L2, so that they are never written to memory.
 * It counts as a write, which the release that frees the slot orders like any other. */
TUTTI_INLINE void tutti_discard_rings(const tutti_places *places, tutti_tile tile)
{
    constexpr uint32_t line_bytes = 128;
    uint32_t strip_bytes = tutti_strip_bytes(tile.sources);
    uint32_t at = threadIdx.x % TUTTI_LANES * line_bytes;
    uint32_t source = at >> tutti_log2_ceiling(strip_bytes);
    const char *ring = places->sources[source];
    __syncwarp();
    if (source >= tile.sources || (tile.user_sources >> source & 1) ||
        reinterpret_cast<uintptr_t>(ring) % line_bytes != 0) {
        return;
    }
    TUTTI_ROLLED for (at &= strip_bytes - 1; at + line_bytes <= tile.bytes; at += strip_bytes)
    {
        asm volatile("discard.global.L2 [%0], 128;" ::"l"(ring + at) : "memory");
    }
}

/* The sum of that vector of each row. More than half of the rows have a source. */
template <typename Stored, uint32_t rows, uint32_t depth>
TUTTI_INLINE tutti_elements<Stored, uint4> tutti_sum_rows(const uint4 (&vectors)[rows][depth],
                                                          uint32_t index, uint32_t sources)
{
    tutti_elements<Stored, uint4> total, next;
    total.widen(vectors[0][index]);
    TUTTI_UNROLLED for (uint32_t row = 1; row < rows; row++)
    {
        if (row <= rows / 2 || row < sources) {
            next.widen(vectors[row][index]);
            total.template apply<TUTTI_SUM>(next);
        }
    }
    return total;
}

/* A lane takes `depth` vectors from each source, so that it always has up to 8 loads in flight.
 * `Stored` is void for a copy. */
template <typename Stored, uint32_t depth>
TUTTI_INLINE void tutti_stream_strip(const tutti_places *places, tutti_tile tile,
                                     tutti_reduction reduction, uint32_t start)
{
    constexpr uint32_t rows = tutti_lane_vectors / depth;
    uint4 vectors[rows][depth] = {};
    TUTTI_UNROLLED for (uint32_t row = 0; row < rows; row++)
    {
        const char *source = places->sources[row] + start;
        TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
        {
            if (row < tile.sources && start + index * tutti_warp_bytes < tile.bytes) {
                vectors[row][index] =
                    __ldcs(reinterpret_cast<const uint4 *>(source + index * tutti_warp_bytes));
            }
        }
    }
    if constexpr (!std::is_void_v<Stored>) {
        __syncwarp(); /* or the assembler would save registers by putting off the last loads */
        TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
        {
            auto total = tutti_sum_rows<Stored>(vectors, index, tile.sources);
            total.halve(reduction.op == TUTTI_AVERAGE ? tutti_log2_ceiling(reduction.ranks) : 0);
            vectors[0][index] = total.narrow();
        }
    }
    _Pragma("unroll 2") for (uint32_t place = 0; place < tile.targets; place++)
    {
        char *target = places->targets[place] + start;
        TUTTI_UNROLLED for (uint32_t index = 0; index < depth; index++)
        {
            if (start + index * tutti_warp_bytes < tile.bytes) {
                tutti_store_vector(target + index * tutti_warp_bytes, vectors[0][index],
                                   tile.user_targets >> place & 1);
            }
        }
    }
}

template <typename Stored, uint32_t depth>
TUTTI_INLINE void tutti_stream_tile(const tutti_places *places, tutti_tile tile,
                                    tutti_reduction reduction)
{
    TUTTI_ROLLED for (uint32_t start = 0; start < tile.bytes; start += depth * tutti_warp_bytes)
    {
        tutti_stream_strip<Stored, depth>(places, tile, reduction,
                                          start + threadIdx.x % TUTTI_LANES * TUTTI_VECTOR_BYTES);
    }
}

template <typename Stored>
TUTTI_INLINE void tutti_stream_sum(const tutti_places *places, tutti_tile tile,
                                   tutti_reduction reduction)
{
    if (tile.sources > 4) {
        tutti_stream_tile<Stored, 1>(places, tile, reduction);
    } else if (tile.sources > 2) {
        tutti_stream_tile<Stored, 2>(places, tile, reduction);
    } else {
        tutti_stream_tile<Stored, 4>(places, tile, reduction);
    }
}

/* Other averages need divisions, which would double the code of this loop. */
TUTTI_INLINE bool tutti_can_stream(tutti_reduction reduction, uint32_t sources)
{
    uint32_t type = reduction.type;
    return (reduction.op == TUTTI_SUM ||
            (reduction.op == TUTTI_AVERAGE && tutti_is_power_of_two(reduction.ranks))) &&
           (type == TUTTI_FLOAT32 || type == TUTTI_BFLOAT16 || type == TUTTI_FLOAT16) &&
           sources >= 2 && sources <= tutti_lane_vectors;
}

/* Whether the tile is whole vectors, at unicast addresses of that alignment. */
TUTTI_INLINE bool tutti_is_vectors_at(const tutti_places *places, tutti_tile tile,
                                      uint32_t alignment)
{
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    uintptr_t bits =
        (lane < tile.sources ? reinterpret_cast<uintptr_t>(places->sources[lane]) : 0) |
        (lane < tile.targets ? reinterpret_cast<uintptr_t>(places->targets[lane]) : 0);
    return __all_sync(~0U, (bits % alignment | tile.bytes % TUTTI_VECTOR_BYTES) == 0) &&
           !tile.multicast_source && !tile.multicast_target;
}

/* Returns false, having done nothing, if the tile is not one for this loop. */
TUTTI_INLINE bool tutti_try_stream(const tutti_places *places, tutti_tile tile,
                                   tutti_reduction reduction)
{
    if (!tutti_is_vectors_at(places, tile, TUTTI_VECTOR_BYTES)) {
        return false;
    }
    if (!tile.reduces) {
        tutti_stream_tile<void, tutti_lane_vectors>(places, tile, reduction);
        return true;
    }
    if (!tutti_can_stream(reduction, tile.sources)) {
        return false;
    }
    if (reduction.type == TUTTI_FLOAT32) {
        tutti_stream_sum<float>(places, tile, reduction);
    } else if (reduction.type == TUTTI_BFLOAT16) {
        tutti_stream_sum<__nv_bfloat16>(places, tile, reduction);
    } else {
        tutti_stream_sum<__half>(places, tile, reduction);
    }
    return true;
}
