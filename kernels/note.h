/*
 * Notes are small messages that are alone in their flows. A whole block waits for all the slots of
 * one, copies it a line a thread, and hands the slots over. A note's time goes by the code that is
 * fetched, so this kernel has nothing else in it.
 *
 * A note fits its ring, so the slots that a sender waits for are held by earlier messages alone.
 */
#pragma once

#include "kernels/run.h"

struct tutti_note {
    struct tutti_flow flow;
    struct tutti_message message;
    uint64_t ticket; /* the number of its first chunk */
};

/* For one thread. It goes in order, since a message of another size may have fewer chunks. */
TUTTI_INLINE void tutti_note_await(struct tutti_call *call, const struct tutti_note *note)
{
    struct tutti_flow flow = note->flow;
    flow.messages += (uint32_t)tutti_load_settled(tutti_message_counter(call->world, flow));
    TUTTI_ROLLED for (uint32_t chunk = 0; chunk < flow.chunks && call->ok; chunk++)
    {
        struct tutti_berth berth = tutti_berth_in_heap(call->world, &flow, note->ticket + chunk);
        struct tutti_patience patience = {0, 0};
        uint64_t word;
        do {
            word = tutti_load(berth.theirs);
        } while (!tutti_word_has_laps(word, berth.laps + (flow.is_send ? 0 : 1)) &&
                 tutti_keep_waiting(call, &patience, 1U << flow.peer));
        tutti_acquire(berth.theirs);
        if (call->ok && !flow.is_send) {
            tutti_check_size(call, &flow, word, note->message.bytes);
        }
    }
}

TUTTI_INLINE void tutti_note_copy(const struct tutti_world *world, const struct tutti_note *note)
{
    struct tutti_message message = note->message;
    bool sends = note->flow.is_send != 0;
    bool local = note->flow.peer == world->rank;
    TUTTI_FOR_THREADS(line, ((uint32_t)message.bytes + TUTTI_LINE_BYTES - 1) / TUTTI_LINE_BYTES) {
        uint32_t offset = line * TUTTI_LINE_BYTES;
        uint32_t bytes = (uint32_t)tutti_clip(message.bytes, offset, TUTTI_LINE_BYTES);
        uint64_t ticket = note->ticket + offset / TUTTI_SLOT_BYTES;
        char *slot =
            tutti_berth_in_heap(world, &note->flow, ticket).data + offset % TUTTI_SLOT_BYTES;
        uint64_t data = tutti_load_line(sends ? message.source + offset : slot, bytes);
        tutti_store_line(sends && !local ? slot : message.target + offset, data, bytes);
    }
}

/* The barriers extend one thread's acquire, and another's release, to the whole block. */
TUTTI_INLINE void tutti_note_run(struct tutti_call *call, const struct tutti_note *note)
{
    const struct tutti_world *world = call->world;
    bool local = note->flow.peer == world->rank;
    if (!local && tutti_thread() == 0) {
        tutti_note_await(call, note);
    }
    call->ok = tutti_block_all(call->ok);
    tutti_admit_next_kernel();
    if (!call->ok) {
        return;
    }
    tutti_note_copy(world, note);
    tutti_block_all(true);
    TUTTI_FOR_THREADS(chunk, local ? 0 : (uint32_t)note->flow.chunks) {
        struct tutti_berth berth = tutti_berth_in_heap(world, &note->flow, note->ticket + chunk);
        tutti_store_release(berth.ours, tutti_lap_word(berth.laps + 1, note->message.bytes));
    }
    if (tutti_thread() == 0) {
        tutti_count_flow(world, note->flow);
    }
}

/* The list has no works, its items are inline, and the grid has a block for each flow. The sends
 * come first, so that no block that waits for a message keeps one from being sent. */
TUTTI_INLINE void tutti_note_kernel(const struct tutti_world *world, const struct tutti_list *list)
{
    struct tutti_transfers transfers = {(const struct tutti_flow *)list->inline_items, list->flows,
                                        (struct tutti_cursor *)0, false};
    struct tutti_work work;
    struct tutti_note note;
    memset(&work, 0, sizeof work); /* messages have no signature */
    tutti_read_item(&note.flow, transfers.flows + tutti_block(), sizeof note.flow);
    tutti_read_item(&note.message, tutti_message_at(&transfers, tutti_block()),
                    sizeof note.message);
    struct tutti_call call =
        tutti_call_begin(world, &work, (struct tutti_roster *)0, (struct tutti_places *)0);
    note.ticket = tutti_load_settled(tutti_chunk_counter(world, note.flow));
    tutti_note_run(&call, &note);
    if (tutti_arrive(&call, tutti_blocks(), false, (struct tutti_claim *)0) && !call.ok) {
        tutti_poison_messages(&transfers, list->messages);
    }
    call.now.arrivals += tutti_blocks();
    tutti_call_save(&call);
}
