/*
 * Send and receive. Each ordered pair of ranks has a ring of slots in the receiver's heap, and both
 * ends number the chunks that pass through it. Every slot has its own full and empty word, so any
 * team can move any chunk, and the two ends need not use the same grid.
 *
 * No team ever blocks on one flow while it has another, and each takes its chunks in order, so the
 * oldest chunk of every flow can always move.
 */
#pragma once

#include "kernels/wait.h"

/* A team's place in one flow. */
struct tutti_cursor {
    struct tutti_flow flow;
    struct tutti_message message;
    uint64_t chunk;       /* the next for this team, counted from the start of the flow */
    uint64_t message_end; /* the first chunk after the message */
    uint64_t ticket;      /* the chunks that the ring had carried before this launch */
};

enum {
    TUTTI_CURSOR_LIMIT = TUTTI_FLOW_LIMIT + TUTTI_BULK_THREADS / TUTTI_WARP_THREADS
};

struct tutti_transfers {
    const struct tutti_flow *flows;
    const struct tutti_message *messages;
    uint32_t flow_count;
    struct tutti_cursor *cursors; /* in the block's own memory */
};

/* Reads an item of a work list, which may lie in pinned memory. */
TUTTI_INLINE void tutti_read_item(void *item, const void *from, uint32_t bytes)
{
    for (uint32_t index = 0; index < bytes / sizeof(uint64_t); index++) {
        uint64_t word = tutti_load_settled((const uint64_t *)from + index);
        memcpy((char *)item + index * sizeof word, &word, sizeof word);
    }
}

TUTTI_INLINE char *tutti_ring(const struct tutti_world *world, uint32_t holder, uint32_t peer)
{
    uint32_t index = peer < holder ? peer : peer - 1;
    return tutti_heap_base(world, holder) + world->ring_offset +
           index * tutti_ring_bytes(world->ring_slots);
}

/* The word in the holder's heap by which the peer says that a slot is full, or empty. */
TUTTI_INLINE uint64_t *tutti_slot_word(const struct tutti_world *world, uint32_t holder,
                                       uint32_t peer, uint32_t slot, bool empty)
{
    char *words = tutti_ring(world, holder, peer) + world->ring_slots * TUTTI_SLOT_BYTES;
    return (uint64_t *)words + (empty ? world->ring_slots : 0) + slot;
}

/* A slot's word holds the number of times that it has been filled or emptied, modulo 2^16, above
 * the size of the whole message. A team can be waiting as many laps ahead as its flow has teams. */
TUTTI_INLINE uint64_t tutti_lap_word(uint64_t laps, uint64_t message_bytes)
{
    return laps << 48 | message_bytes << 16 >> 16;
}

/* Moves the cursor's chunk if its slot is ready, and returns whether it did. */
TUTTI_INLINE bool tutti_transfer_chunk(struct tutti_call *call, const struct tutti_cursor *cursor)
{
    const struct tutti_world *world = call->world;
    struct tutti_message message = cursor->message;
    uint32_t peer = cursor->flow.peer;
    bool local = peer == world->rank;
    bool sends = cursor->flow.is_send != 0;
    uint64_t ticket = cursor->ticket + cursor->chunk;
    uint32_t slot = (uint32_t)ticket & (world->ring_slots - 1);
    uint64_t laps = ticket >> tutti_log2_ceiling(world->ring_slots);
    uint64_t offset = (cursor->chunk + tutti_message_chunks(message.bytes) - cursor->message_end) *
                      TUTTI_SLOT_BYTES;
    const char *source = (const char *)((uintptr_t)message.source + offset);
    char *target = (char *)((uintptr_t)message.target + offset);

    if (!local) {
        uint64_t word = tutti_load_acquire(tutti_slot_word(world, world->rank, peer, slot, sends));
        if (!tutti_team_all((word ^ tutti_lap_word(laps + (sends ? 0 : 1), 0)) >> 48 == 0)) {
            return false;
        }
        if (!sends && word != tutti_lap_word(laps + 1, message.bytes)) {
            struct tutti_pair ours = {0, message.bytes};
            struct tutti_pair theirs = {0, tutti_lap_word(0, word)};
            tutti_give_up(world, call->now.sequence, TUTTI_SIZE_DIFFERS, peer, ours, theirs);
            call->ok = false;
            return false;
        }
        if (sends) {
            target = tutti_ring(world, peer, world->rank) + slot * TUTTI_SLOT_BYTES;
        } else {
            source = tutti_ring(world, world->rank, peer) + slot * TUTTI_SLOT_BYTES;
        }
    }
    uint32_t bytes = (uint32_t)tutti_clip(message.bytes, offset, TUTTI_SLOT_BYTES);
    uint32_t capacity = tutti_tile_bytes(1);
    TUTTI_ROLLED for (uint32_t done = 0; done < bytes; done += capacity)
    {
        struct tutti_tile tile = {capacity,
                                  (uint32_t)tutti_min(capacity, bytes - done),
                                  1,
                                  1,
                                  false,
                                  false,
                                  false,
                                  sends,
                                  local || !sends};
        call->places->sources[0] = source + done;
        call->places->targets[0] = target + done;
        tutti_move_listed(call, tile);
    }
    if (!local && tutti_lane() == 0) {
        tutti_store_release(tutti_slot_word(world, peer, world->rank, slot, !sends),
                            tutti_lap_word(laps + 1, message.bytes));
    }
    return true;
}

/* For one lane: goes on by that many chunks, and finds the message that the cursor is then in. */
TUTTI_INLINE void tutti_cursor_advance(const struct tutti_transfers *transfers,
                                       struct tutti_cursor *cursor, uint32_t chunks)
{
    cursor->chunk += chunks;
    while (cursor->chunk < cursor->flow.chunks && cursor->chunk >= cursor->message_end) {
        tutti_read_item(&cursor->message, transfers->messages + cursor->flow.first_message++,
                        sizeof cursor->message);
        cursor->message_end += tutti_message_chunks(cursor->message.bytes);
    }
}

TUTTI_INLINE uint64_t *tutti_flow_counter(const struct tutti_world *world, struct tutti_flow flow)
{
    return &world->state->chunks[flow.is_send][flow.peer];
}

/* With more teams than flows, a flow's teams take its chunks in turn. With fewer, a team has
 * several flows. Either way a flow's teams are spread over all the blocks. */
TUTTI_INLINE void tutti_transfer_run(struct tutti_call *call,
                                     const struct tutti_transfers *transfers)
{
    uint32_t flows = transfers->flow_count;
    uint32_t teams = tutti_teams() * tutti_blocks();
    uint32_t team = tutti_block() * tutti_teams() + tutti_team();
    uint32_t first = team % flows;
    uint32_t mine = teams >= flows ? 1 : (flows - first + teams - 1) / teams;
    uint32_t sharers = teams >= flows ? (teams - first + flows - 1) / flows : 1;
    struct tutti_cursor *cursors = transfers->cursors + tutti_team();

    TUTTI_FOR_LANES(index, mine) {
        struct tutti_cursor *cursor = cursors + index * tutti_teams();
        tutti_read_item(&cursor->flow, transfers->flows + first + index * teams,
                        sizeof cursor->flow);
        cursor->ticket = tutti_load_settled(tutti_flow_counter(call->world, cursor->flow));
        cursor->chunk = 0;
        cursor->message_end = 0;
        tutti_cursor_advance(transfers, cursor, team / flows);
    }
    tutti_team_sync();

    struct tutti_patience patience = {0, 0};
    uint32_t awaited;
    bool moved;
    do {
        awaited = 0;
        moved = false;
        TUTTI_ROLLED for (uint32_t index = 0; index < mine && call->ok; index++)
        {
            struct tutti_cursor *cursor = cursors + index * tutti_teams();
            if (cursor->chunk >= cursor->flow.chunks) {
                continue;
            }
            if (!tutti_transfer_chunk(call, cursor)) {
                awaited |= 1U << cursor->flow.peer;
                continue;
            }
            moved = true;
            patience.polls = 0;
            tutti_team_sync();
            if (tutti_lane() == 0) {
                tutti_cursor_advance(transfers, cursor, sharers);
            }
            tutti_team_sync();
        }
        if (!moved && awaited != 0) {
            tutti_keep_waiting(call, &patience, awaited);
        }
        call->ok = tutti_team_all(call->ok);
    } while (call->ok && (moved || awaited != 0));
}

/* For one block, once all have read the counters. */
TUTTI_INLINE void tutti_transfer_count(const struct tutti_world *world,
                                       const struct tutti_transfers *transfers)
{
    TUTTI_FOR_THREADS(index, transfers->flow_count) {
        struct tutti_flow flow;
        tutti_read_item(&flow, transfers->flows + index, sizeof flow);
        tutti_add(tutti_flow_counter(world, flow), flow.chunks);
    }
}
