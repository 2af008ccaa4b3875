/*
 * Notes are small messages that are alone in their flows. A whole block waits for all the slots of
 * one, copies it a line a thread, and hands the slots over. A note's time goes by the code that is
 * fetched, so this kernel has nothing else in it.
 *
 * A note fits its ring, so the slots that a sender waits for are held by earlier messages alone.
 */
#pragma once

#include "kernels/run.h"

struct tutti_small_message {
    struct tutti_flow flow;
    struct tutti_message message;
    uint64_t ticket; /* the number of its first chunk */
};

/* For one thread. It goes in order, since a message of another size may have fewer chunks. */
TUTTI_INLINE void tutti_small_await(struct tutti_call *call,
                                    const struct tutti_small_message *small)
{
    struct tutti_flow flow = small->flow;
    flow.messages += (uint32_t)tutti_load_settled(tutti_message_counter(call->comm, flow));
    TUTTI_ROLLED for (uint32_t chunk = 0; chunk < flow.chunks && call->ok; chunk++)
    {
        struct tutti_slot slot = tutti_slot_in_heap(call->comm, &flow, small->ticket + chunk);
        struct tutti_spin spin = {0, 0};
        uint64_t word;
        do {
            word = tutti_load(slot.theirs);
        } while (!tutti_word_has_laps(word, slot.laps + (flow.is_send ? 0 : 1)) &&
                 tutti_keep_waiting(call, &spin, 1U << flow.peer));
        tutti_acquire(slot.theirs);
        if (call->ok && !flow.is_send) {
            tutti_check_size(call, &flow, word, small->message.bytes);
        }
    }
}

TUTTI_INLINE void tutti_small_copy(const struct tutti_dev_comm *comm,
                                   const struct tutti_small_message *small)
{
    struct tutti_message message = small->message;
    bool sends = small->flow.is_send != 0;
    bool local = small->flow.peer == comm->rank;
    TUTTI_FOR_THREADS(line, ((uint32_t)message.bytes + TUTTI_LINE_BYTES - 1) / TUTTI_LINE_BYTES) {
        uint32_t offset = line * TUTTI_LINE_BYTES;
        uint32_t bytes = (uint32_t)tutti_clip(message.bytes, offset, TUTTI_LINE_BYTES);
        uint64_t ticket = small->ticket + offset / TUTTI_SLOT_BYTES;
        char *in_slot =
            tutti_slot_in_heap(comm, &small->flow, ticket).data + offset % TUTTI_SLOT_BYTES;
        uint64_t data = tutti_load_line(sends ? message.source + offset : in_slot, bytes);
        tutti_store_line(sends && !local ? in_slot : message.target + offset, data, bytes);
    }
}

/* The barriers extend one thread's acquire, and another's release, to the whole block. */
TUTTI_INLINE void tutti_small_run(struct tutti_call *call, const struct tutti_small_message *small)
{
    const struct tutti_dev_comm *comm = call->comm;
    bool local = small->flow.peer == comm->rank;
    if (!local && tutti_thread() == 0) {
        tutti_small_await(call, small);
    }
    call->ok = tutti_block_all(call->ok);
    tutti_admit_next_kernel();
    if (!call->ok) {
        return;
    }
    tutti_small_copy(comm, small);
    tutti_block_all(true);
    TUTTI_FOR_THREADS(chunk, local ? 0 : (uint32_t)small->flow.chunks) {
        struct tutti_slot slot = tutti_slot_in_heap(comm, &small->flow, small->ticket + chunk);
        tutti_store_release(slot.ours, tutti_lap_word(slot.laps + 1, small->message.bytes));
    }
    if (tutti_thread() == 0) {
        tutti_count_flow(comm, small->flow);
    }
}

/* The list has no works, its items are inline, and the grid has a block for each flow. The sends
 * come first, so that no block that waits for a message keeps one from being sent. */
TUTTI_INLINE void tutti_small_p2p_kernel(const struct tutti_dev_comm *comm,
                                         const struct tutti_list *list)
{
    struct tutti_p2p p2p = {(const struct tutti_flow *)list->inline_items, list->flows,
                            (struct tutti_cursor *)0, false};
    struct tutti_work work;
    struct tutti_small_message small;
    memset(&work, 0, sizeof work); /* messages have no signature */
    tutti_read_item(&small.flow, p2p.flows + tutti_block(), sizeof small.flow);
    tutti_read_item(&small.message, tutti_message_at(&p2p, tutti_block()), sizeof small.message);
    struct tutti_call call = tutti_call_begin(comm, &work, (struct tutti_peer_table *)0,
                                              (struct tutti_tile_addresses *)0);
    small.ticket = tutti_load_settled(tutti_chunk_counter(comm, small.flow));
    tutti_small_run(&call, &small);
    if (tutti_arrive(&call, tutti_blocks(), false, (struct tutti_claim *)0) && !call.ok) {
        tutti_poison_messages(&p2p, list->messages);
    }
    call.now.arrivals += tutti_blocks();
    tutti_call_save(&call);
}
