/*
 * The relay protocol, for collectives across nodes. The host has written this rank's part as hauls
 * between buffers, rings in the node's heaps and rings in the depot. A haul of stage k does round r
 * in step r + k lag, and what it writes to a ring is read in stage k + 1, here or on another node.
 *
 * As in the staged protocol, step t starts once every peer has done step t - lag, which brings the
 * data and frees the slots. The bridge has done a step when it has sent all that the step filled,
 * and has received all that it filled on other nodes. So the links inside the node, PCIe and the
 * network all work at the same time, each on another round.
 *
 * The bridge needs a step from all blocks before any can go on. So each step of each block is a
 * logical block of its own (grid.h), which any block of the grid may claim.
 */
#pragma once

#include "kernels/sync/courier.h"
#include "kernels/sync/progress.h"
#include "kernels/sync/signature.h"

enum {
    TUTTI_CACHED_WORDS = 2048
};

/* In the block's own memory. A long program lies in pinned memory, so this caches its start. */
struct tutti_program {
    struct tutti_relay relay;
    const uint64_t *words;
    uint32_t half; /* of the staging area, for this call */
    uint64_t cache[TUTTI_CACHED_WORDS];
};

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

/* Returns a bit for each of the places that has the flag. */
TUTTI_INLINE uint32_t tutti_list_addresses(const struct tutti_program *program, uint32_t first,
                                           uint32_t count, uint32_t round, uint32_t offset,
                                           uint64_t flag, char **addresses)
{
    uint32_t flagged = 0;
    first += program->relay.copies * TUTTI_WORDS(struct tutti_reduce_copy);
    TUTTI_FOR_LANES(index, count) {
        uint64_t address = tutti_program_word(program, first + index);
        uint64_t slot =
            address & TUTTI_ADDRESS_IN_RING ? round & (2 * program->relay.net_op.lag - 1) : round;
        addresses[index] = (char *)((address & ~(TUTTI_ADDRESS_IN_RING | TUTTI_ADDRESS_IN_HEAP)) +
                                    slot * program->relay.net_op.segment_bytes + offset +
                                    (address & TUTTI_ADDRESS_IN_HEAP ? program->half : 0));
        flagged |= (address & flag ? 1U : 0U) << index;
    }
    return tutti_warp_or(flagged);
}

TUTTI_INLINE void tutti_relay_tile(const struct tutti_call *call,
                                   const struct tutti_program *program,
                                   struct tutti_reduce_copy copy, struct tutti_tile tile,
                                   uint32_t round, uint32_t offset)
{
    struct tutti_reduction reduction = {call->work->type, copy.op, program->relay.ranks,
                                        call->peer_table->scalars};
    if (copy.op == TUTTI_SUM_OF_AVERAGES) {
        reduction.op = TUTTI_AVERAGE;
        reduction.ranks = 1;
    }
    tile.user_sources =
        ~tutti_list_addresses(program, copy.first_address, copy.sources, round, offset,
                              TUTTI_ADDRESS_IN_HEAP, (char **)call->addresses->sources);
    tile.user_targets =
        ~tutti_list_addresses(program, copy.first_address + copy.sources, copy.targets, round,
                              offset, TUTTI_ADDRESS_IN_RING, call->addresses->targets);
    tutti_warp_sync();
    tutti_move(call->addresses, tile, reduction);
    tutti_warp_sync();
}

/* The tiles of all the step's hauls are dealt out to the workers in turn. */
TUTTI_INLINE void tutti_relay_step(const struct tutti_call *call,
                                   const struct tutti_program *program, uint32_t step)
{
    const struct tutti_work *work = call->work;
    uint32_t segment = program->relay.net_op.segment_bytes;
    uint32_t start = call->block * work->chunk_bytes;
    uint32_t turn =
        tutti_warp() - tutti_sync_warps(); /* the tiles to pass before this team's next */
    TUTTI_ROLLED for (uint32_t index = 0; index < program->relay.copies; index++)
    {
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
            struct tutti_tile tile = {(uint32_t)tutti_clip(share, turn * capacity, capacity),
                                      copy.sources,
                                      copy.targets,
                                      copy.op != TUTTI_NO_OP,
                                      false,
                                      false,
                                      0,
                                      0};
            tutti_relay_tile(call, program, copy, tile, round, start + turn * capacity);
        }
        turn -= tiles;
    }
}

/* For the usher: waits until a step after the first can begin. */
TUTTI_INLINE void tutti_relay_await(struct tutti_call *call, const struct tutti_net_op *net_op,
                                    uint32_t step)
{
    uint32_t lag = call->work->lag;
    if (call->block == 0 && step > net_op->first_step && step <= net_op->end_step) {
        tutti_tell_couriers(call, step);
    } else {
        tutti_await_word(call, &call->comm->state->relayed[call->block], call->now.clock + step);
    }
    if (step == lag || (step > lag && call->work->op == TUTTI_SCALED_SUM)) {
        tutti_check_signatures(call, false);
    }
    if (step >= lag && call->ok) {
        tutti_await_peers(call, step + 1 - lag, false);
    }
    if (step >= net_op->first_step + lag && step < net_op->end_step + lag &&
        tutti_warp_is_ok(call)) {
        tutti_await_couriers(call, net_op->couriers, step + 1 - lag);
    }
}

/* Runs one step of one block. `item` is where the order lies in the list. Stage 0 does not wait for
 * the peers' signatures. */
TUTTI_INLINE void tutti_relay_run(struct tutti_call *call, const struct tutti_program *program,
                                  const uint64_t *item, uint32_t step)
{
    const struct tutti_relay *relay = &program->relay;
    if (tutti_is_sync_warp() && step > 0) {
        tutti_relay_await(call, &relay->net_op, step);
    } else if (tutti_is_sync_warp() && call->block == 0) {
        tutti_tally(call, TUTTI_RELAY);
        tutti_send_signature(call, true, true);
        tutti_post_net_op(call, &relay->net_op, item);
    }
    if (step > 0) {
        call->ok = tutti_block_all(call->ok);
    }
    if (call->ok && tutti_is_worker()) {
        tutti_relay_step(call, program, step);
    }
    tutti_block_all(true);
    if (call->ok && tutti_is_sync_warp() && step + 1 < relay->steps) {
        tutti_publish(call, step + 1, false);
        tutti_warp_sync();
        if (tutti_lane() == 0) {
            tutti_store_release_on_gpu(&call->comm->state->relayed[call->block],
                                       call->now.clock + step + 1);
        }
    }
}
