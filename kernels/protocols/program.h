/*
 * What a block of the relay protocol moves in a step. The host has written this rank's part as a
 * program of reduce-copies between buffers, rings in the node's heaps and rings in the depot. One
 * of stage k does round r in step r + k lag. What it writes to a ring is read in stage k + 1, here
 * or on another node. The whole block loads the program, and its workers only read it.
 */
#pragma once

#include "kernels/abi/courier.h"
#include "kernels/sync/call.h"

enum {
    TUTTI_CACHED_WORDS = 2048
};

/* In shared memory. A long program lies in pinned memory, so this caches its start. */
struct tutti_program {
    const uint64_t *words;
    uint32_t half; /* the offset of the half of the staging area that this call uses */
    uint64_t cache[TUTTI_CACHED_WORDS];
};

/* Across nodes a call's work is the first member of a relay. */
TUTTI_INLINE const struct tutti_relay *tutti_relay_of(const struct tutti_call *call)
{
    return (const struct tutti_relay *)call->work;
}

/* For the whole block. It ends in a barrier. */
TUTTI_INLINE void tutti_program_load(const struct tutti_call *call, struct tutti_program *program,
                                     const uint64_t *words)
{
    if (tutti_thread() == 0) {
        program->words = words;
        program->half = (uint32_t)(call->now.sequence & 1) * call->comm->staging_bytes;
    }
    tutti_copy_item(program->cache, words,
                    (uint32_t)tutti_min(tutti_relay_of(call)->program_words, TUTTI_CACHED_WORDS));
}

TUTTI_INLINE uint64_t tutti_program_word(const struct tutti_program *program, uint32_t index)
{
    return index < TUTTI_CACHED_WORDS ? program->cache[index]
                                      : tutti_load_settled(program->words + index);
}

TUTTI_INLINE struct tutti_reduce_copy tutti_program_copy(const struct tutti_program *program,
                                                         uint32_t index)
{
    uint64_t words[] = {tutti_program_word(program, 2 * index),
                        tutti_program_word(program, 2 * index + 1)};
    struct tutti_reduce_copy copy;
    memcpy(&copy, words, sizeof copy);
    return copy;
}

/* For a warp: resolves `count` of the program's addresses for that round, from `first` on. Returns
 * a bit for each that has the flag. */
TUTTI_INLINE uint32_t tutti_program_addresses(const struct tutti_call *call,
                                              const struct tutti_program *program, uint32_t first,
                                              uint32_t count, uint32_t round, uint32_t offset,
                                              uint64_t flag, char **addresses)
{
    const struct tutti_relay *relay = tutti_relay_of(call);
    uint32_t flagged = 0;
    first += relay->copies * TUTTI_WORDS(struct tutti_reduce_copy);
    TUTTI_FOR_LANES(index, count) {
        uint64_t address = tutti_program_word(program, first + index);
        uint64_t slot =
            address & TUTTI_ADDRESS_IN_RING ? round & (2 * relay->net_op.lag - 1) : round;
        addresses[index] = (char *)((address & ~(TUTTI_ADDRESS_IN_RING | TUTTI_ADDRESS_IN_HEAP)) +
                                    slot * relay->net_op.segment_bytes + offset +
                                    (address & TUTTI_ADDRESS_IN_HEAP ? program->half : 0));
        flagged |= (address & flag ? 1U : 0U) << index;
    }
    return tutti_warp_or(flagged);
}

/* For a warp. Of the sources, only a heap's rings may be discarded once they have been read. */
TUTTI_INLINE void tutti_program_tile(const struct tutti_call *call,
                                     const struct tutti_program *program,
                                     struct tutti_reduce_copy copy, uint32_t bytes, uint32_t round,
                                     uint32_t offset)
{
    struct tutti_tile tile = {.bytes = bytes,
                              .sources = copy.sources,
                              .targets = copy.targets,
                              .reduces = copy.op != TUTTI_NO_OP};
    struct tutti_reduction reduction = tutti_reduction_of(call);
    reduction.op = copy.op;
    reduction.ranks = tutti_relay_of(call)->ranks;
    if (copy.op == TUTTI_SUM_OF_AVERAGES) {
        reduction.op = TUTTI_AVERAGE;
        reduction.ranks = 1;
    }
    tile.user_sources =
        ~tutti_program_addresses(call, program, copy.first_address, copy.sources, round, offset,
                                 TUTTI_ADDRESS_IN_HEAP, (char **)call->addresses->sources);
    tile.user_targets =
        ~tutti_program_addresses(call, program, copy.first_address + copy.sources, copy.targets,
                                 round, offset, TUTTI_ADDRESS_IN_RING, call->addresses->targets);
    tutti_warp_sync();
    tutti_move(call->addresses, tile, reduction);
    tutti_warp_sync();
}

/* For each worker. The workers take the warp tiles of all the step's reduce-copies in turn. */
TUTTI_INLINE void tutti_program_move(const struct tutti_call *call,
                                     const struct tutti_program *program, uint32_t step)
{
    const struct tutti_work *work = call->work;
    uint32_t segment = tutti_relay_of(call)->net_op.segment_bytes;
    uint32_t start = call->block * work->chunk_bytes;
    uint32_t turn = tutti_warp() - tutti_sync_warps(); /* the tiles before this warp's next */
    TUTTI_FOR_ROLLED(index, tutti_relay_of(call)->copies) {
        struct tutti_reduce_copy copy = tutti_program_copy(program, index);
        uint32_t round = step - copy.stage * work->lag;
        if (round >= work->rounds) {
            continue;
        }
        uint32_t share = (uint32_t)tutti_clip(
            tutti_clip(copy.bytes, (uint64_t)round * segment, segment), start, work->chunk_bytes);
        uint32_t capacity =
            tutti_warp_tile_bytes(copy.sources > copy.targets ? copy.sources : copy.targets);
        uint32_t tiles = (share + capacity - 1) >> tutti_log2_ceiling(capacity);
        TUTTI_ROLLED for (; turn < tiles; turn += tutti_bulk_workers())
        {
            uint32_t bytes = (uint32_t)tutti_clip(share, turn * capacity, capacity);
            tutti_program_tile(call, program, copy, bytes, round, start + turn * capacity);
        }
        turn -= tiles;
    }
}
