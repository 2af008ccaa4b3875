/*
 * Send and receive, for any group. A team claims the next chunk of a flow, and moves it. No team
 * ever blocks on one flow while it has another, and every block serves all the flows, so the oldest
 * chunk of every flow can always move, however few blocks are running.
 *
 * A flow to or from another node has its ring in the depot, and a courier is at the other end.
 * The courier checks the sizes, so the words there hold only the laps.
 */
#pragma once

#include "kernels/desk.h"
#include "kernels/poison.h"
#include "kernels/ring.h"

/* A team's place in one flow. */
struct tutti_cursor {
    struct tutti_flow flow; /* its `messages` are those of the pair so far, with the present one */
    struct tutti_message message;
    uint64_t chunk;       /* the next for this team, counted from the start of the flow */
    uint64_t message_end; /* the first chunk after the message */
    uint32_t ticket;      /* the chunks that the ring had carried before this launch, modulo 2^32 */
    uint32_t number;      /* of the flow in its list */
};

enum {
    TUTTI_CURSOR_LIMIT = TUTTI_FLOW_LIMIT + TUTTI_BULK_THREADS / TUTTI_WARP_THREADS
};

struct tutti_transfers {
    const struct tutti_flow *flows;
    uint32_t flow_count;
    struct tutti_cursor *cursors; /* in the block's own memory */
    bool bridged;                 /* a constant, so that a kernel for one node has no such code */
};

TUTTI_INLINE const struct tutti_message *tutti_message_at(const struct tutti_transfers *transfers,
                                                          uint32_t index)
{
    return (const struct tutti_message *)(transfers->flows + transfers->flow_count) + index;
}

/* Reads an item of a work list, which may lie in pinned memory. */
TUTTI_INLINE void tutti_read_item(void *item, const void *from, uint32_t bytes)
{
    for (uint32_t index = 0; index < bytes / sizeof(uint64_t); index++) {
        uint64_t word = tutti_load_settled((const uint64_t *)from + index);
        memcpy((char *)item + index * sizeof word, &word, sizeof word);
    }
}

TUTTI_INLINE bool tutti_flow_is_remote(const struct tutti_transfers *transfers,
                                       const struct tutti_flow *flow)
{
    return transfers->bridged && flow->depot_slots > 0;
}

TUTTI_INLINE struct tutti_berth tutti_berth_in_depot(const struct tutti_world *world,
                                                     const struct tutti_cursor *cursor)
{
    const struct tutti_flow *flow = &cursor->flow;
    uint32_t slot = flow->depot_first + ((uint32_t)cursor->chunk & (flow->depot_slots - 1));
    struct tutti_berth berth = {world->depot + slot * TUTTI_SLOT_BYTES,
                                &world->desk->slot_words[flow->is_send][slot],
                                &world->desk->slot_words[1 - flow->is_send][slot],
                                cursor->chunk >> tutti_log2_ceiling(flow->depot_slots)};
    return berth;
}

TUTTI_INLINE struct tutti_berth tutti_berth_of(const struct tutti_world *world,
                                               const struct tutti_cursor *cursor, bool remote)
{
    return remote ? tutti_berth_in_depot(world, cursor)
                  : tutti_berth_in_heap(world, &cursor->flow, cursor->ticket + cursor->chunk);
}

TUTTI_INLINE uint64_t tutti_claim_chunk(const struct tutti_world *world,
                                        const struct tutti_cursor *cursor)
{
    return tutti_fetch_add(&world->state->claimed_chunks[cursor->number], 1);
}

/* For one lane: goes on to that chunk, and finds the message that the cursor is then in. */
TUTTI_INLINE void tutti_cursor_advance(const struct tutti_transfers *transfers,
                                       struct tutti_cursor *cursor, uint64_t chunk)
{
    cursor->chunk = chunk;
    while (chunk < cursor->flow.chunks && chunk >= cursor->message_end) {
        tutti_read_item(&cursor->message, tutti_message_at(transfers, cursor->flow.first_message++),
                        sizeof cursor->message);
        cursor->flow.messages++;
        cursor->message_end += tutti_message_chunks(cursor->message.bytes);
    }
}

/* Moves the cursor's chunk and claims another, if its slot is ready. Returns whether it did. */
TUTTI_INLINE bool tutti_transfer_chunk(struct tutti_call *call,
                                       const struct tutti_transfers *transfers,
                                       struct tutti_cursor *cursor, bool remote)
{
    const struct tutti_world *world = call->world;
    struct tutti_message message = cursor->message;
    bool local = !remote && cursor->flow.peer == world->rank;
    bool sends = cursor->flow.is_send != 0;
    struct tutti_berth berth = tutti_berth_of(world, cursor, remote);
    uint64_t offset = (cursor->chunk + tutti_message_chunks(message.bytes) - cursor->message_end) *
                      TUTTI_SLOT_BYTES;
    const char *source = sends ? (const char *)((uintptr_t)message.source + offset) : berth.data;
    char *target = sends && !local ? berth.data : (char *)((uintptr_t)message.target + offset);

    if (!local) {
        uint64_t word = tutti_load(berth.theirs);
        uint64_t laps = berth.laps + (sends ? 0 : 1);
        if (!tutti_team_all(remote ? word == laps : tutti_word_has_laps(word, laps))) {
            return false;
        }
        tutti_acquire(berth.theirs);
        if (!sends && !remote && !tutti_check_size(call, &cursor->flow, word, message.bytes)) {
            return false;
        }
    }
    uint32_t bytes = (uint32_t)tutti_clip(message.bytes, offset, TUTTI_SLOT_BYTES);
    struct tutti_tile tile = {bytes, 1, 1, false, false, false, sends || remote, local || !sends};
    call->places->sources[0] = source;
    call->places->targets[0] = target;
    tutti_move_listed(call, tile);
    if (tutti_lane() == 0) {
        uint64_t next = tutti_claim_chunk(world, cursor); /* it travels during the release */
        if (!local) {
            berth = tutti_berth_of(world, cursor, remote); /* again: the move needs the registers */
            tutti_store_release(berth.ours,
                                remote ? berth.laps + 1
                                       : tutti_lap_word(berth.laps + 1, cursor->message.bytes));
        }
        tutti_cursor_advance(transfers, cursor, next);
    }
    tutti_team_sync();
    return true;
}

/* Serves that many flows from `start` on, until all their chunks have been claimed. With more teams
 * than flows, several teams share a flow. With fewer, a team has several flows. */
TUTTI_INLINE void tutti_transfer_run(struct tutti_call *call,
                                     const struct tutti_transfers *transfers, uint32_t start,
                                     uint32_t flows)
{
    uint32_t teams = tutti_teams();
    uint32_t first = teams >= flows ? (call->block * teams + tutti_team()) % flows : tutti_team();
    uint32_t mine = (flows - first + teams - 1) / teams;
    struct tutti_cursor *cursors = transfers->cursors + tutti_team();

    TUTTI_FOR_LANES(index, mine) {
        struct tutti_cursor *cursor = cursors + index * tutti_teams();
        cursor->number = start + first + index * teams;
        uint64_t chunk = tutti_claim_chunk(call->world, cursor);
        tutti_read_item(&cursor->flow, transfers->flows + cursor->number, sizeof cursor->flow);
        if (!tutti_flow_is_remote(transfers, &cursor->flow)) {
            cursor->ticket =
                (uint32_t)tutti_load_settled(tutti_chunk_counter(call->world, cursor->flow));
            cursor->flow.messages =
                (uint32_t)tutti_load_settled(tutti_message_counter(call->world, cursor->flow));
        }
        cursor->message_end = 0;
        tutti_cursor_advance(transfers, cursor, chunk);
    }
    tutti_team_sync();

    struct tutti_patience patience = {0, 0};
    bool unfinished;
    do {
        uint32_t awaited = 0;
        bool moved = false;
        unfinished = false;
        TUTTI_ROLLED for (uint32_t index = 0; index < mine && call->ok; index++)
        {
            struct tutti_cursor *cursor = cursors + index * tutti_teams();
            bool remote = tutti_flow_is_remote(transfers, &cursor->flow);
            if (cursor->chunk >= cursor->flow.chunks) {
                continue;
            }
            unfinished = true;
            if (!tutti_transfer_chunk(call, transfers, cursor, remote)) {
                awaited |= remote ? 0 : 1U << cursor->flow.peer;
                continue;
            }
            moved = true;
            patience.polls = 0;
        }
        if (!moved && unfinished) {
            tutti_keep_waiting(call, &patience, awaited);
        }
        call->ok = tutti_team_all(call->ok);
    } while (call->ok && unfinished);
}

/* For the last block to finish. */
TUTTI_INLINE void tutti_transfer_count(const struct tutti_world *world,
                                       const struct tutti_transfers *transfers)
{
    TUTTI_FOR_THREADS(index, transfers->flow_count) {
        struct tutti_flow flow;
        tutti_read_item(&flow, transfers->flows + index, sizeof flow);
        tutti_store(&world->state->claimed_chunks[index], 0);
        if (!tutti_flow_is_remote(transfers, &flow)) {
            tutti_count_flow(world, flow);
        }
    }
}

/* For one whole block. */
TUTTI_INLINE void tutti_poison_messages(const struct tutti_transfers *transfers, uint32_t messages)
{
    for (uint32_t index = 0; index < messages; index++) {
        struct tutti_message message;
        tutti_read_item(&message, tutti_message_at(transfers, index), sizeof message);
        if (message.target != NULL && message.target != message.source) {
            tutti_poison_bytes(message.target, message.bytes);
        }
    }
}
