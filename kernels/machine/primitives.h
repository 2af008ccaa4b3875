/*
 * All that the protocols know of the machine that runs them. The GPU and the CPU each supply:
 *
 * Threads. A block is made of teams, and a team of TUTTI_LANES threads in step: a warp, or one
 * thread on the CPU.
 *   tutti_block, tutti_blocks, tutti_thread, tutti_threads
 *   tutti_warp_sync                     a barrier
 *   tutti_warp_all, tutti_block_all     barriers that return the AND of their argument
 *   tutti_warp_or                       a barrier that returns the OR of its argument
 *   tutti_pause                         called between polls; true when it is time to look around
 *   tutti_await_previous_kernel         called before a kernel's first access to global memory
 *   tutti_admit_next_kernel             called once all that the block waits for is running
 *   tutti_microseconds                  a clock that wraps round
 *
 * Memory. The protocols dereference no pointer to global memory themselves.
 *   tutti_load, tutti_store, and _pair    relaxed, system scope
 *   tutti_load_acquire, tutti_acquire, tutti_store_release, tutti_fence, tutti_fence_aliases
 *   tutti_store_release_on_gpu            for the other blocks of this grid
 *   tutti_load_settled                    for what was written before this launch
 *   tutti_add, tutti_fetch_add, tutti_set_bits, tutti_exchange    atomic, on the rank's own state
 *   tutti_load_line, tutti_store_line     up to 8 bytes of a user's buffer, at any alignment
 *
 * Inner loops.
 *   tutti_reduce_lines                      reduces one line of each rank
 *   tutti_move                            copies or reduces one tile of any length, by one team
 *   tutti_warp_tile_bytes                     how much of a tile it has in flight at once
 */
#pragma once

#include "kernels/abi/courier.h"

enum {
    TUTTI_LINE_BATCH = 8
};

/* A team's list of addresses, in the block's own memory. */
struct tutti_tile_addresses {
    const char *sources[TUTTI_NODE_RANKS];
    char *targets[TUTTI_NODE_RANKS];
};

/* The sources are reduced in order, or the only one is copied, and each target gets the result. A
 * multicast address is aligned to a vector, and is accessed in whole vectors. */
struct tutti_tile {
    uint32_t bytes;
    uint32_t sources;
    uint32_t targets;
    bool reduces;
    bool multicast_source; /* the only source; the switch sums it */
    bool multicast_target; /* the first target */
    uint32_t user_sources; /* a bit for each place in a user's buffer; other sources are spent once
                              read */
    uint32_t user_targets;
};

/* Where a rank's own copy of a multicast source lies. If the switch's sum
 * for an average overflows, tutti_move reads these instead. */
TUTTI_INLINE const char *tutti_unicast_source(const char *multicast,
                                              struct tutti_reduction reduction, uint32_t rank)
{
    return (const char *)((uintptr_t)multicast + reduction.scalars[rank]);
}

/* The line in a packet. Each of its two words has half of that, below a flag. */
TUTTI_INLINE uint64_t tutti_packet_data(struct tutti_pair packet)
{
    return packet.high << 32 | (uint32_t)packet.low;
}

#ifdef __CUDACC__
#include "kernels/machine/gpu/access.cuh"
#include "kernels/machine/gpu/move.cuh"
#include "kernels/machine/gpu/reduce.cuh"
#else
#include "kernels/machine/cpu/primitives.h"
#endif

TUTTI_INLINE uint32_t tutti_lane(void)
{
    return tutti_thread() % TUTTI_LANES;
}

TUTTI_INLINE uint32_t tutti_warp(void)
{
    return tutti_thread() / TUTTI_LANES;
}

TUTTI_INLINE uint32_t tutti_warps(void)
{
    return tutti_threads() / TUTTI_LANES;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_FOR_LANES(index, count) \
    TUTTI_ROLLED for (uint32_t index = tutti_lane(); index < (count); index += TUTTI_LANES)
#define TUTTI_FOR_THREADS(index, count) \
    TUTTI_ROLLED for (uint32_t index = tutti_thread(); index < (count); index += tutti_threads())
// NOLINTEND(bugprone-macro-parentheses)
