/* The GPU's fast loop: a warp moves an aligned tile through registers. It serves copies, the
 * sums of training traffic on up to 8 ranks, and multicast. move.cuh serves the rest. */
#pragma once

#include "kernels/machine/gpu/async_copy.cuh"
#include "kernels/machine/gpu/multimem.cuh"

constexpr uint32_t tutti_lane_vectors = TUTTI_WARP_TILE_BYTES / TUTTI_VECTOR_BYTES / TUTTI_LANES;
constexpr uint32_t tutti_warp_bytes = TUTTI_LANES * TUTTI_VECTOR_BYTES;

/* This many bytes of each source together fill a warp's registers, or its shared-memory stage. */
TUTTI_INLINE uint32_t tutti_warp_tile_bytes(uint32_t sources)
{
    return TUTTI_WARP_TILE_BYTES >> tutti_log2_ceiling(sources);
}

/* Loads, and stores to a user's buffer, are marked as streaming. That leaves L2 to the rings, whose
 * data is about to be read. */
TUTTI_INLINE void tutti_store_vector(char *to, uint4 vector, bool is_users)
{
    if (is_users) {
        __stcs(reinterpret_cast<uint4 *>(to), vector);
    } else {
        __stwb(reinterpret_cast<uint4 *>(to), vector);
    }
}

/*
 * Drops a ring's whole cache lines from L2 once they have been read, so that they are never written
 * to memory. Their contents are then undefined. A discard counts as a write, which the release that
 * frees the slot orders like any other. tests/sim/accesses.c has the same rule for the simulator.
 */
TUTTI_INLINE void tutti_discard_rings(const tutti_tile_addresses *addresses, tutti_tile tile)
{
    constexpr uint32_t line_bytes = 128;
    uint32_t warp_tile_bytes = tutti_warp_tile_bytes(tile.sources);
    uint32_t at = threadIdx.x % TUTTI_LANES * line_bytes;
    uint32_t source = at >> tutti_log2_ceiling(warp_tile_bytes);
    const char *ring = addresses->sources[source];
    __syncwarp();
    if (source >= tile.sources || (tile.user_sources >> source & 1) ||
        reinterpret_cast<uintptr_t>(ring) % line_bytes != 0) {
        return;
    }
    TUTTI_ROLLED for (at &= warp_tile_bytes - 1; at + line_bytes <= tile.bytes;
                      at += warp_tile_bytes)
    {
        asm volatile("discard.global.L2 [%0], 128;" ::"l"(ring + at) : "memory");
    }
}

/* Sums the rows into the first. More than half of them have a source. Returns false, in all lanes,
 * if an average is out of range, which tutti_average_carefully puts right. */
template <typename Stored, uint32_t rows, uint32_t depth>
TUTTI_INLINE bool tutti_sum_rows(uint4 (&vectors)[rows][depth], uint32_t sources,
                                 tutti_reduction reduction)
{
    bool averages = !std::is_integral_v<Stored> && reduction.op == TUTTI_AVERAGE;
    bool in_range = true;
    TUTTI_FOR_UNROLLED(index, depth) {
        tutti_elements<Stored, uint4> total, next;
        total.widen(vectors[0][index]);
        TUTTI_UNROLLED for (uint32_t row = 1; row < rows; row++)
        {
            if (row <= rows / 2 || row < sources) {
                next.widen(vectors[row][index]);
                total.template apply<TUTTI_SUM>(next);
            }
        }
        if (averages) {
            total.halve(tutti_log2_ceiling(reduction.ranks));
            in_range &= total.are_in_range();
        }
        vectors[0][index] = total.narrow();
    }
    return !averages || __all_sync(~0U, in_range);
}

/* Calls the template `body` with the type of a sum that is reduced in registers, and with how many
 * vectors of each source a lane can hold. */
template <typename Body>
TUTTI_INLINE auto tutti_with_sum(uint32_t type, uint32_t sources, Body body)
{
    auto with_type = [&]<typename Stored>(Stored) {
        if (sources > 4) {
            return body.template operator()<Stored, 1>();
        } else if (sources > 2) {
            return body.template operator()<Stored, 2>();
        } else {
            return body.template operator()<Stored, 4>();
        }
    };
    if (type == TUTTI_FLOAT32) {
        return with_type(float{});
    } else if (type == TUTTI_BFLOAT16) {
        return with_type(__nv_bfloat16{});
    } else if (type == TUTTI_FLOAT16) {
        return with_type(__half{});
    } else {
        return with_type(uint32_t{}); /* whose sums have the same bits as signed ones */
    }
}

TUTTI_INLINE void tutti_sum_packets(tutti_pair *packets, uint32_t columns, uint32_t type,
                                    uint32_t ranks)
{
    static_assert(TUTTI_DENSE_BATCH == tutti_lane_vectors);
    tutti_with_sum(type, TUTTI_DENSE_BATCH / columns, [&]<typename Stored, uint32_t depth> {
        uint4 vectors[TUTTI_DENSE_BATCH / depth][depth];
        memcpy(vectors, packets, sizeof vectors);
        tutti_sum_rows<Stored>(vectors, ranks, {.type = type, .op = TUTTI_SUM});
        memcpy(packets, vectors[0], sizeof vectors[0]);
    });
}

/* Whether a lane's vector with that index, counted from the one at `start`, lies in the tile. */
TUTTI_INLINE bool tutti_is_in_tile(tutti_tile tile, uint32_t start, uint32_t index)
{
    return start + index * tutti_warp_bytes < tile.bytes;
}

/* Calls `body` with the row and the index of each of a lane's vectors of a warp tile. */
template <uint32_t depth, typename Body>
TUTTI_INLINE void tutti_for_vectors(tutti_tile tile, uint32_t start, Body body)
{
    constexpr uint32_t rows = tutti_lane_vectors / depth;
    TUTTI_FOR_UNROLLED(row, rows) {
        TUTTI_FOR_UNROLLED(index, depth) {
            if ((row <= rows / 2 || row < tile.sources) && tutti_is_in_tile(tile, start, index)) {
                body(row, index);
            }
        }
    }
}

/*
 * A lane takes `depth` vectors from each source, which makes up to 8 loads. Warp tiles go in pairs:
 * while the first is loaded into registers, the second is copied into the warp's stage. That
 * doubles the bytes in flight, which are what limits a multiprocessor's reads.
 *
 * `Stored` is void for a copy. With `multicast` the switch makes any sum, and may get the result.
 * Returns false, having stored nothing, if tutti_sum_rows does.
 */
template <typename Stored, uint32_t depth, bool multicast>
TUTTI_INLINE bool tutti_stream_warp_tile(const tutti_tile_addresses *addresses, tutti_tile tile,
                                         tutti_reduction reduction, uint32_t start)
{
    constexpr uint32_t rows = tutti_lane_vectors / depth;
    constexpr uint32_t source_bytes = depth * tutti_warp_bytes;
    uint4 vectors[rows][depth] = {};
    uint4 *stage = tutti_first_row() + threadIdx.x % TUTTI_LANES;
    if (!multicast && start / source_bytes % 2 == 1) {
        tutti_smem_await();
        tutti_for_vectors<depth>(tile, start, [&](uint32_t row, uint32_t index) {
            vectors[row][index] = stage[(row * depth + index) * TUTTI_LANES];
        });
    } else {
        const char *sources[rows];
        TUTTI_FOR_UNROLLED(row, rows) {
            sources[row] = tutti_address(addresses->sources[row], start);
        }
        auto copy_second = [&] {
            tutti_for_vectors<depth>(tile, start + source_bytes, [&](uint32_t row, uint32_t index) {
                tutti_smem_load_vector(stage + (row * depth + index) * TUTTI_LANES,
                                       sources[row] + source_bytes + index * tutti_warp_bytes);
            });
        };
        /* The first is needed sooner, but the registers cannot hold it beside 8 addresses. */
        bool has_second = !multicast && start + source_bytes < tile.bytes;
        if (has_second && depth == 1) {
            copy_second();
        }
        tutti_for_vectors<depth>(tile, start, [&](uint32_t row, uint32_t index) {
            const char *from = sources[row] + index * tutti_warp_bytes;
            if constexpr (multicast && !std::is_void_v<Stored>) {
                vectors[row][index] = tutti_switch_sum<Stored>(from);
            } else {
                vectors[row][index] = __ldcs(reinterpret_cast<const uint4 *>(from));
            }
        });
        if (has_second && depth > 1) {
            copy_second();
        }
    }
    if constexpr (!std::is_void_v<Stored>) {
        __syncwarp(); /* or the assembler would save registers by putting off the last loads */
        if ((!multicast || reduction.op == TUTTI_AVERAGE) &&
            !tutti_sum_rows<Stored>(vectors, tile.sources, reduction)) {
            tutti_smem_await(); /* the general loop is about to use the stage */
            return false;
        }
    }
    bool replicates = multicast && tile.multicast_target;
    if (replicates) {
        char *target = addresses->targets[0] + start;
        TUTTI_FOR_UNROLLED(index, depth) {
            if (tutti_is_in_tile(tile, start, index)) {
                tutti_switch_store(target + index * tutti_warp_bytes, vectors[0][index]);
            }
        }
    }
    _Pragma("unroll 2") for (uint32_t number = replicates; number < tile.targets; number++)
    {
        char *target = tutti_address(addresses->targets[number], start);
        TUTTI_FOR_UNROLLED(index, depth) {
            if (tutti_is_in_tile(tile, start, index)) {
                tutti_store_vector(target + index * tutti_warp_bytes, vectors[0][index],
                                   tile.user_targets >> number & 1);
            }
        }
    }
    return true;
}

template <typename Stored, uint32_t depth, bool multicast = false>
TUTTI_INLINE uint32_t tutti_stream_tile(const tutti_tile_addresses *addresses, tutti_tile tile,
                                        tutti_reduction reduction)
{
    uint32_t lane_start = threadIdx.x % TUTTI_LANES * TUTTI_VECTOR_BYTES;
    uint32_t start = 0;
    TUTTI_ROLLED while (start < tile.bytes && tutti_stream_warp_tile<Stored, depth, multicast>(
                                                  addresses, tile, reduction, start + lane_start))
    {
        start += depth * tutti_warp_bytes;
    }
    return start;
}

/* It is out of line, so that it does not come between the unicast loops in the instruction cache.
 */
TUTTI_COLD uint32_t tutti_stream_by_switch(const tutti_tile_addresses *addresses, tutti_tile tile,
                                           tutti_reduction reduction)
{
    __builtin_assume(__isShared(addresses));
    tile.sources = 1;
    if (!tile.reduces) {
        return tutti_stream_tile<void, tutti_lane_vectors, true>(addresses, tile, reduction);
    }
    return tutti_with_switch_type(reduction.type, [&]<typename Stored>(Stored) {
        return tutti_stream_tile<Stored, tutti_lane_vectors, true>(addresses, tile, reduction);
    });
}

/* Whether the tile is whole, aligned vectors. */
TUTTI_INLINE bool tutti_is_all_vectors(const tutti_tile_addresses *addresses, tutti_tile tile)
{
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    uintptr_t bits =
        (lane < tile.sources ? reinterpret_cast<uintptr_t>(addresses->sources[lane]) : 0) |
        (lane < tile.targets ? reinterpret_cast<uintptr_t>(addresses->targets[lane]) : 0);
    return __all_sync(~0U, (bits | tile.bytes) % TUTTI_VECTOR_BYTES == 0);
}

/* Returns the offset up to which it has moved the tile: 0 if this loop cannot take the tile. */
TUTTI_INLINE uint32_t tutti_try_stream(const tutti_tile_addresses *addresses, tutti_tile tile,
                                       tutti_reduction reduction)
{
    if (!tutti_is_all_vectors(addresses, tile)) {
        return 0;
    }
    if (tile.multicast_source || tile.multicast_target) {
        return tutti_stream_by_switch(addresses, tile, reduction);
    }
    if (!tile.reduces) {
        return tutti_stream_tile<void, tutti_lane_vectors>(addresses, tile, reduction);
    }
    if (!tutti_reduces_in_registers(reduction, tile.sources)) {
        return 0;
    }
    return tutti_with_sum(reduction.type, tile.sources, [&]<typename Stored, uint32_t depth> {
        return tutti_stream_tile<Stored, depth>(addresses, tile, reduction);
    });
}
