/* The body of the one kernel of a communicator that spans nodes: a list of relays and messages. */
#pragma once

#include "kernels/relay.h"
#include "kernels/run.h"

struct tutti_transfer_memory {
    struct tutti_work work;
    struct tutti_order order;
    struct tutti_counters parked; /* while the messages need the registers */
    struct tutti_cursor cursors[TUTTI_BLOCK_FLOWS + TUTTI_BULK_THREADS / TUTTI_WARP_THREADS];
};

struct tutti_bridged_memory {
    struct tutti_bulk_memory bulk;
    union {
        struct tutti_program program;          /* for the collectives */
        struct tutti_transfer_memory messages; /* which follow them */
    };
};

TUTTI_INLINE const uint64_t *tutti_item_at(const struct tutti_list *list, uint32_t word)
{
    return (list->items != NULL ? list->items : list->inline_items) + word;
}

TUTTI_INLINE void tutti_bridged_collective(struct tutti_call *call, const struct tutti_list *list,
                                           uint32_t *passed, struct tutti_bridged_memory *memory,
                                           bool is_last)
{
    const uint64_t *item = tutti_item_at(list, *passed);
    struct tutti_program *program = &memory->program;
    const struct tutti_relay *relay = &program->relay;
    tutti_copy_item(&program->relay, item, TUTTI_WORDS(struct tutti_relay));
    uint32_t head =
        TUTTI_WORDS(struct tutti_relay) + relay->order.ports * TUTTI_WORDS(struct tutti_port);
    *passed += head + relay->program_words;
    if (tutti_thread() == 0) {
        program->words = item + head;
        program->half = (uint32_t)(call->now.sequence & 1) * call->world->staging_bytes;
    }
    tutti_copy_item(program->cache, item + head,
                    (uint32_t)tutti_min(relay->program_words, TUTTI_CACHED_WORDS));
    call->ok = tutti_block_all(call->ok);
    if (call->ok && tutti_block() < relay->work.blocks) {
        tutti_relay_run(call, program,
                        item + TUTTI_WORDS(struct tutti_relay) - TUTTI_WORDS(struct tutti_order));
    }
    tutti_arrive(call, !is_last);
    if (tutti_elect_poisoner(call)) {
        tutti_poison_around(&relay->work, relay->spared_start, relay->spared_end);
    }
    call->now.sequence++;
    call->now.clock += relay->steps;
    if (!is_last) {
        tutti_list_barrier(call);
    }
}

/* The rings in the depot are laid out anew for each launch, so their words go back to zero. */
TUTTI_INLINE void tutti_clear_depot(const struct tutti_world *world,
                                    const struct tutti_transfers *transfers)
{
    TUTTI_ROLLED for (uint32_t index = 0; index < transfers->flow_count; index++)
    {
        struct tutti_flow flow;
        tutti_read_item(&flow, transfers->flows + index, sizeof flow);
        TUTTI_FOR_THREADS(slot, tutti_min(flow.depot_slots, flow.chunks)) {
            tutti_store(&world->desk->slot_words[0][flow.depot_first + slot], 0);
            tutti_store(&world->desk->slot_words[1][flow.depot_first + slot], 0);
        }
    }
}

/* The order follows the messages. The kernel ends only when its last send has left the depot. */
TUTTI_INLINE void tutti_bridged_transfers(struct tutti_call *call, const struct tutti_list *list,
                                          const uint64_t *item,
                                          struct tutti_transfer_memory *memory)
{
    struct tutti_transfers transfers = {(const struct tutti_flow *)item, list->flows,
                                        memory->cursors, true};
    if (tutti_thread() == 0) {
        memory->parked = call->now;
    }
    const uint64_t *order = (const uint64_t *)tutti_message_at(&transfers, list->messages);
    bool speaks = tutti_block() == 0 && tutti_is_usher();
    call->work = &memory->work;
    tutti_clear_signature(&memory->work);
    tutti_copy_item(&memory->order, order, TUTTI_WORDS(struct tutti_order));
    call->ok = tutti_block_all(call->ok);
    if (call->ok && speaks) {
        tutti_place_order(call, &memory->order, order);
    }
    if (call->ok) {
        tutti_transfer_run(call, &transfers);
    }
    call->now = memory->parked;
    if (call->ok && speaks) {
        tutti_await_service(call, memory->order.couriers);
    }
    tutti_transfers_end(call, list, &transfers);
    if (tutti_block() == 0 && call->ok && tutti_load(&call->world->state->failed) == 0) {
        tutti_clear_depot(call->world, &transfers);
    }
}

TUTTI_INLINE void tutti_bridged_kernel(const struct tutti_world *world,
                                       const struct tutti_list *list,
                                       struct tutti_bridged_memory *memory)
{
    uint32_t passed = 0; /* words of the list */
    struct tutti_call call =
        tutti_call_begin(world, &memory->program.relay.work, &memory->bulk.roster,
                         &memory->bulk.places[tutti_team()]);
    call.now.packets = 0; /* there are none, and a constant needs no register */
    TUTTI_ROLLED for (uint32_t left = list->works; left > 0; left--)
    {
        tutti_bridged_collective(&call, list, &passed, memory, left == 1 && list->flows == 0);
    }
    if (list->flows > 0) {
        tutti_bridged_transfers(&call, list, tutti_item_at(list, passed), &memory->messages);
    }
    tutti_call_save(&call);
}
