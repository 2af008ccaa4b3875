/*
 * Send and receive, for any group. A worker claims the next chunk of a flow, and moves it. No
 * worker ever blocks on one flow while it has another, and every block serves all the flows, so the
 * oldest chunk of every flow can always move, however few blocks are running. The sync warp
 * releases the chunks that the workers have sent, several at a time (outbox.h).
 *
 * A flow to or from another node has its ring in the depot, and a courier is at the other end.
 * The courier checks the sizes, so the words there hold only the laps.
 *
 * Each worker owns its cursors, which lie in shared memory.
 */
#pragma once

#include "kernels/abi/courier.h"
#include "kernels/protocols/p2p_direct.h"
#include "kernels/sync/outbox.h"
#include "kernels/sync/poison.h"

/* A worker's position in one flow. */
struct tutti_cursor {
    struct tutti_flow flow; /* its `messages` are those of the pair so far, with the present one */
    struct tutti_message message;
    uint64_t chunk;       /* the next for this worker, counted from the start of the flow */
    uint64_t message_end; /* the first chunk after the message */
    uint32_t ticket;      /* the chunks that the ring had carried before this launch, modulo 2^32 */
    uint16_t number;      /* of the flow in its list */
    bool is_placed;       /* the chunk that is being sent goes to the receiver's own buffer */
};

enum {
    /* The flows that a block has cursors for. One node's flows always fit. */
    TUTTI_BLOCK_FLOWS =
        TUTTI_HAS_ONE_BLOCK ? (int)TUTTI_MULTINODE_FLOW_LIMIT : (int)TUTTI_MULTINODE_BLOCK_FLOWS,
    TUTTI_CURSOR_LIMIT = TUTTI_BLOCK_FLOWS + 1, /* a batch may have one flow more */
};

/* The flows of a list. Its messages follow them. */
struct tutti_p2p {
    const struct tutti_flow *flows;
    uint32_t flow_count;
    struct tutti_cursor *cursors; /* TUTTI_CURSOR_LIMIT of them */
    struct tutti_outbox *outboxes;
    bool multinode; /* a constant, so that a kernel for one node has no such code */
};

TUTTI_INLINE const struct tutti_message *tutti_message_at(const struct tutti_p2p *p2p,
                                                          uint32_t index)
{
    return (const struct tutti_message *)(p2p->flows + p2p->flow_count) + index;
}

TUTTI_INLINE bool tutti_flow_is_remote(const struct tutti_p2p *p2p, const struct tutti_flow *flow)
{
    return p2p->multinode && flow->depot_slots > 0;
}

TUTTI_INLINE struct tutti_slot tutti_slot_in_depot(const struct tutti_dev_comm *comm,
                                                   const struct tutti_cursor *cursor)
{
    const struct tutti_flow *flow = &cursor->flow;
    uint32_t position = flow->depot_first + ((uint32_t)cursor->chunk & (flow->depot_slots - 1));
    struct tutti_slot slot = {.data = comm->depot + position * TUTTI_SLOT_BYTES,
                              .theirs = &comm->control->slot_words[flow->is_send][position],
                              .ours = &comm->control->slot_words[1 - flow->is_send][position],
                              .laps = cursor->chunk >> tutti_log2_ceiling(flow->depot_slots)};
    return slot;
}

TUTTI_INLINE struct tutti_slot tutti_slot_of(const struct tutti_dev_comm *comm,
                                             const struct tutti_cursor *cursor, bool remote)
{
    return remote ? tutti_slot_in_depot(comm, cursor)
                  : tutti_slot_in_heap(comm, &cursor->flow, cursor->ticket + cursor->chunk);
}

TUTTI_INLINE uint64_t tutti_claim_chunk(const struct tutti_dev_comm *comm,
                                        const struct tutti_cursor *cursor)
{
    return tutti_fetch_add(&comm->state->claimed_chunks[cursor->number], 1);
}

/* For one lane: goes on to that chunk, and finds the message that the cursor is then in. Whoever
 * has the first chunk of a receive posts it. */
TUTTI_INLINE void tutti_cursor_advance(const struct tutti_dev_comm *comm,
                                       const struct tutti_p2p *p2p, struct tutti_cursor *cursor,
                                       uint64_t chunk)
{
    cursor->chunk = chunk;
    while (chunk < cursor->flow.chunks && chunk >= cursor->message_end) {
        tutti_read_item(&cursor->message, tutti_message_at(p2p, cursor->flow.first_message++),
                        sizeof cursor->message);
        cursor->flow.messages++;
        if (!p2p->multinode && chunk == cursor->message_end && !cursor->flow.is_send &&
            cursor->message.offer != NULL) {
            tutti_post_receive(comm, &cursor->flow, &cursor->message);
        }
        cursor->message_end += tutti_message_chunks(cursor->message.bytes);
    }
}

/* For one lane: gives the cursor's slot to the other end. It finds the slot again, since the move
 * has needed the registers. */
TUTTI_INLINE void tutti_p2p_hand_over(const struct tutti_dev_comm *comm,
                                      const struct tutti_p2p *p2p,
                                      const struct tutti_cursor *cursor, bool remote)
{
    struct tutti_slot slot = tutti_slot_of(comm, cursor, remote);
    uint64_t word = remote ? slot.laps + 1 : tutti_lap_word(slot.laps + 1, cursor->message.bytes);
    if (cursor->flow.is_send) {
        word |= !p2p->multinode && cursor->is_placed ? TUTTI_CHUNK_IS_PLACED : 0;
        tutti_outbox_post(p2p->outboxes + tutti_worker(), slot.ours, word);
    } else {
        tutti_store(slot.ours, word);
    }
}

/* Moves the cursor's chunk and claims another, if its slot is ready. Returns whether it did. */
TUTTI_INLINE bool tutti_p2p_chunk(struct tutti_call *call, const struct tutti_p2p *p2p,
                                  struct tutti_cursor *cursor, bool remote)
{
    const struct tutti_dev_comm *comm = call->comm;
    struct tutti_message message = cursor->message;
    bool local = !remote && cursor->flow.peer == comm->rank;
    bool sends = cursor->flow.is_send != 0;
    struct tutti_slot slot = tutti_slot_of(comm, cursor, remote);
    uint64_t offset = (cursor->chunk + tutti_message_chunks(message.bytes) - cursor->message_end) *
                      TUTTI_SLOT_BYTES;
    const char *source = sends ? (const char *)((uintptr_t)message.source + offset) : slot.data;
    char *target = sends && !local ? slot.data : (char *)((uintptr_t)message.target + offset);
    uint32_t bytes = (uint32_t)tutti_clip(message.bytes, offset, TUTTI_SLOT_BYTES);
    bool is_placed = false;

    if (!local) {
        uint64_t word = tutti_load(slot.theirs);
        uint64_t laps = slot.laps + (sends ? 0 : 1);
        char *posted = !p2p->multinode && sends
                           ? tutti_posted_buffer(comm, &cursor->flow, message.bytes)
                           : NULL;
        if (!tutti_warp_all(remote ? word == laps : tutti_word_has_laps(word, laps))) {
            return false;
        }
        if (sends) {
            tutti_outbox_say(p2p->outboxes + tutti_worker(), TUTTI_SENDING);
            is_placed = posted != NULL;
            target = is_placed ? posted + offset : target;
        } else {
            tutti_acquire(slot.theirs);
            is_placed = !p2p->multinode && (word & TUTTI_CHUNK_IS_PLACED) != 0;
        }
        if (!sends && !remote &&
            !tutti_require_size(call, &cursor->flow, word & ~TUTTI_CHUNK_IS_PLACED,
                                message.bytes)) {
            return false;
        }
    }
    if (!p2p->multinode && tutti_lane() == 0) {
        cursor->is_placed = is_placed;
        if (is_placed && !sends) {
            tutti_add(&comm->state->traffic.placed, bytes);
        }
    }
    struct tutti_tile tile = {.bytes = is_placed && !sends ? 0 : bytes,
                              .sources = 1,
                              .targets = 1,
                              .user_sources = 1, /* to discard a slot's lines would take a fence */
                              .user_targets = local || !sends || is_placed};
    /* The move hides the claim's latency. */
    uint64_t next = tutti_lane() == 0 ? tutti_claim_chunk(comm, cursor) : 0;
    call->addresses->sources[0] = source;
    call->addresses->targets[0] = target;
    tutti_move_listed(call, tile);
    if (tutti_lane() == 0) {
        if (!local) {
            tutti_p2p_hand_over(comm, p2p, cursor, remote);
        }
        tutti_cursor_advance(comm, p2p, cursor, next);
    }
    tutti_warp_sync();
    return true;
}

/* For a worker: serves that many flows from `start` on, until all their chunks have been claimed.
 * With more workers than flows, several share a flow. With fewer, a worker has several flows. */
TUTTI_INLINE void tutti_p2p_run(struct tutti_call *call, const struct tutti_p2p *p2p,
                                uint32_t start, uint32_t flows)
{
    uint32_t workers = tutti_bulk_workers();
    uint32_t first =
        workers >= flows ? (call->block * workers + tutti_worker()) % flows : tutti_worker();
    uint32_t mine = (flows - first + workers - 1) / workers;
    struct tutti_cursor *cursors = p2p->cursors + tutti_worker();

    TUTTI_FOR_LANES(index, mine) {
        struct tutti_cursor *cursor = cursors + index * workers;
        cursor->number = (uint16_t)(start + first + index * workers);
        uint64_t chunk = tutti_claim_chunk(call->comm, cursor);
        tutti_read_item(&cursor->flow, p2p->flows + cursor->number, sizeof cursor->flow);
        if (!tutti_flow_is_remote(p2p, &cursor->flow)) {
            cursor->ticket =
                (uint32_t)tutti_load_settled(tutti_chunk_counter(call->comm, cursor->flow));
            cursor->flow.messages =
                (uint32_t)tutti_load_settled(tutti_message_counter(call->comm, cursor->flow));
        }
        cursor->message_end = 0;
        tutti_cursor_advance(call->comm, p2p, cursor, chunk);
    }
    tutti_warp_sync();

    struct tutti_spin spin = {0, 0};
    bool unfinished;
    do {
        uint32_t awaited = 0;
        bool moved = false;
        bool sent = false;
        unfinished = false;
        TUTTI_ROLLED for (uint32_t index = 0; index < mine && call->ok; index++)
        {
            struct tutti_cursor *cursor = cursors + index * workers;
            bool remote = tutti_flow_is_remote(p2p, &cursor->flow);
            if (cursor->chunk >= cursor->flow.chunks) {
                continue;
            }
            unfinished = true;
            if (!tutti_p2p_chunk(call, p2p, cursor, remote)) {
                awaited |= remote ? 0 : 1U << cursor->flow.peer;
                continue;
            }
            moved = true;
            sent |= cursor->flow.is_send && (remote || cursor->flow.peer != call->comm->rank);
            spin.polls = 0;
        }
        if (!sent) {
            tutti_outbox_say(p2p->outboxes + tutti_worker(), TUTTI_PAUSED);
        }
        if (!moved && unfinished) {
            tutti_keep_waiting(call, &spin, awaited);
        }
        call->ok = tutti_warp_all(call->ok);
    } while (call->ok && unfinished);
}

/* Where a batch of flows starts. The two flows of one peer stay in one batch. */
TUTTI_INLINE uint32_t tutti_flow_batch_start(const struct tutti_p2p *p2p, uint32_t batch)
{
    uint32_t start = batch * TUTTI_BLOCK_FLOWS;
    struct tutti_flow pair[2];
    if (start == 0 || start >= p2p->flow_count) {
        return (uint32_t)tutti_min(start, p2p->flow_count);
    }
    tutti_read_item(pair, p2p->flows + start - 1, sizeof pair);
    return pair[0].peer == pair[1].peer && pair[1].is_send > pair[0].is_send ? start - 1 : start;
}

/* A block keeps track of one batch of flows at a time. Each block starts at another batch, so all
 * flows move at once. A block that runs alone takes the peers in rising order, as they all do. */
TUTTI_INLINE void tutti_p2p_batches(struct tutti_call *call, const struct tutti_p2p *p2p)
{
    uint32_t batches = (p2p->flow_count + TUTTI_BLOCK_FLOWS - 1) / TUTTI_BLOCK_FLOWS;
    TUTTI_ROLLED for (uint32_t turn = 0; turn < batches && call->ok; turn++)
    {
        uint32_t batch = (call->block + turn) % batches;
        uint32_t start = tutti_flow_batch_start(p2p, batch);
        tutti_p2p_run(call, p2p, start, tutti_flow_batch_start(p2p, batch + 1) - start);
    }
}

/* For the whole block, once the outboxes are open. */
TUTTI_INLINE void tutti_p2p_block(struct tutti_call *call, const struct tutti_p2p *p2p)
{
    if (!tutti_is_worker()) {
        tutti_outboxes_serve(p2p->outboxes);
        return;
    }
    if (p2p->multinode) {
        tutti_p2p_batches(call, p2p);
    } else if (call->ok) {
        tutti_p2p_run(call, p2p, 0, p2p->flow_count);
    }
    tutti_outbox_say(p2p->outboxes + tutti_worker(), TUTTI_FINISHED);
}

/* The rings in the depot are laid out anew for each launch, so their words go back to zero. */
TUTTI_INLINE void tutti_clear_depot(const struct tutti_dev_comm *comm, const struct tutti_p2p *p2p)
{
    TUTTI_FOR_ROLLED(index, p2p->flow_count) {
        struct tutti_flow flow;
        tutti_read_item(&flow, p2p->flows + index, sizeof flow);
        TUTTI_FOR_THREADS(slot, tutti_min(flow.depot_slots, flow.chunks)) {
            tutti_store(&comm->control->slot_words[0][flow.depot_first + slot], 0);
            tutti_store(&comm->control->slot_words[1][flow.depot_first + slot], 0);
        }
    }
}

/* For one whole block. */
TUTTI_INLINE void tutti_poison_messages(const struct tutti_p2p *p2p, uint32_t messages)
{
    for (uint32_t index = 0; index < messages; index++) {
        struct tutti_message message;
        tutti_read_item(&message, tutti_message_at(p2p, index), sizeof message);
        if (message.target != NULL && message.target != message.source) {
            tutti_poison_bytes(message.target, message.bytes);
        }
    }
}

/* For the last block to arrive, in a list that has offers: no post outlasts its launch. */
TUTTI_INLINE void tutti_p2p_end_posts(const struct tutti_call *call, const struct tutti_p2p *p2p)
{
    tutti_fence();
    TUTTI_FOR_THREADS(index, p2p->flow_count) {
        struct tutti_flow flow;
        tutti_read_item(&flow, p2p->flows + index, sizeof flow);
        if (!flow.is_send) {
            tutti_clear_posts(call->comm, flow.peer);
        }
    }
    if (!call->ok) {
        tutti_block_all(true);
        tutti_await_last_chunks(call->comm);
    }
}

/* For the last block to arrive: counts what the flows have carried, and resets their claims. */
TUTTI_INLINE void tutti_p2p_end(const struct tutti_call *call, const struct tutti_p2p *p2p,
                                uint32_t messages)
{
    if (!call->ok) {
        tutti_poison_messages(p2p, messages);
        return;
    }
    TUTTI_FOR_THREADS(index, p2p->flow_count) {
        struct tutti_flow flow;
        tutti_read_item(&flow, p2p->flows + index, sizeof flow);
        tutti_store(&call->comm->state->claimed_chunks[index], 0);
        if (!tutti_flow_is_remote(p2p, &flow)) {
            tutti_count_flow(call->comm, flow);
        }
    }
    if (p2p->multinode) {
        tutti_fence(); /* the couriers' stores, which another block has seen, come first */
        tutti_clear_depot(call->comm, p2p);
    }
}
