/* The body of the one kernel of a communicator that spans nodes: a list of relays and messages. */
#pragma once

#include "kernels/relay.h"
#include "kernels/run.h"

struct tutti_transfer_memory {
    struct tutti_work work;
    struct tutti_order order;
    struct tutti_counters parked; /* while the messages need the registers */
    struct tutti_cursor cursors[TUTTI_BLOCK_FLOWS + 1 + TUTTI_BULK_THREADS / TUTTI_WARP_THREADS];
};

struct tutti_bridged_memory {
    struct tutti_bulk_memory bulk;
    struct tutti_claim claim;
    union {
        struct tutti_program program;          /* for the collectives */
        struct tutti_transfer_memory messages; /* which follow them */
    };
};

TUTTI_INLINE const uint64_t *tutti_item_at(const struct tutti_list *list, uint32_t word)
{
    return (list->items != NULL ? list->items : list->inline_items) + word;
}

TUTTI_INLINE uint32_t tutti_relay_blocks(const struct tutti_relay *relay)
{
    return relay->steps * relay->work.blocks;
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
    const uint64_t *order =
        item + TUTTI_WORDS(struct tutti_relay) - TUTTI_WORDS(struct tutti_order);
    *passed += head + relay->program_words;
    if (tutti_thread() == 0) {
        program->words = item + head;
        program->half = (uint32_t)(call->now.sequence & 1) * call->world->staging_bytes;
    }
    tutti_copy_item(program->cache, item + head,
                    (uint32_t)tutti_min(relay->program_words, TUTTI_CACHED_WORDS));
    TUTTI_ROLLED while (tutti_claimed(call, &memory->claim) < tutti_relay_blocks(relay))
    {
        uint32_t claimed = (uint32_t)tutti_claimed(call, &memory->claim);
        uint32_t step = claimed / relay->work.blocks;
        call->block = claimed % relay->work.blocks;
        tutti_await_earlier_works(call, &memory->claim);
        if (call->ok) {
            tutti_relay_run(call, program, order, step);
        }
        bool fenced = !is_last && step + 1 == relay->steps;
        if (tutti_arrive(call, tutti_relay_blocks(relay), fenced, &memory->claim) && !call->ok) {
            tutti_poison_around(&relay->work, relay->spared_start, relay->spared_end);
        }
    }
    call->now.arrivals += tutti_relay_blocks(relay);
    call->now.sequence++;
    call->now.clock += relay->steps;
    tutti_block_all(true); /* the next work takes this one's memory */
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

/* Where a batch of flows starts. The two flows of one peer stay in one batch. */
TUTTI_INLINE uint32_t tutti_batch_start(const struct tutti_transfers *transfers, uint32_t batch)
{
    uint32_t start = batch * TUTTI_BLOCK_FLOWS;
    struct tutti_flow pair[2];
    if (start == 0 || start >= transfers->flow_count) {
        return (uint32_t)tutti_min(start, transfers->flow_count);
    }
    tutti_read_item(pair, transfers->flows + start - 1, sizeof pair);
    return pair[0].peer == pair[1].peer && pair[1].is_send > pair[0].is_send ? start - 1 : start;
}

/* A block keeps track of one batch of flows at a time. Each block starts at another batch, so all
 * flows move at once. A block that runs alone takes the peers in rising order, as they all do. */
TUTTI_INLINE void tutti_transfer_batches(struct tutti_call *call,
                                         const struct tutti_transfers *transfers)
{
    uint32_t batches = (transfers->flow_count + TUTTI_BLOCK_FLOWS - 1) / TUTTI_BLOCK_FLOWS;
    TUTTI_ROLLED for (uint32_t turn = 0; turn < batches && call->ok; turn++)
    {
        uint32_t batch = (call->block + turn) % batches;
        uint32_t start = tutti_batch_start(transfers, batch);
        tutti_transfer_run(call, transfers, start, tutti_batch_start(transfers, batch + 1) - start);
    }
}

/* The order follows the messages. The kernel ends only when its last send has left the depot. */
TUTTI_INLINE void tutti_bridged_transfers(struct tutti_call *call, const struct tutti_list *list,
                                          const uint64_t *item,
                                          struct tutti_transfer_memory *memory,
                                          struct tutti_claim *claim)
{
    struct tutti_transfers transfers = {(const struct tutti_flow *)item, list->flows,
                                        memory->cursors, true};
    if (tutti_thread() == 0) {
        memory->parked = call->now;
    }
    const uint64_t *order = (const uint64_t *)tutti_message_at(&transfers, list->messages);
    call->work = &memory->work;
    tutti_clear_signature(&memory->work);
    tutti_copy_item(&memory->order, order, TUTTI_WORDS(struct tutti_order));
    TUTTI_ROLLED while (tutti_claimed(call, claim) < tutti_blocks())
    {
        call->block = (uint32_t)tutti_claimed(call, claim);
        tutti_await_earlier_works(call, claim);
        if (call->ok && call->block == 0 && tutti_is_usher()) {
            tutti_place_order(call, &memory->order, order);
        }
        tutti_transfer_batches(call, &transfers);
        call->now = memory->parked;
        if (call->ok && call->block == 0 && tutti_is_usher()) {
            tutti_await_service(call, memory->order.couriers);
        }
        if (tutti_transfers_arrive(call, list, &transfers, claim)) {
            tutti_fence(); /* the couriers' stores, which another block has seen, come first */
            tutti_clear_depot(call->world, &transfers);
        }
    }
    call->now.arrivals += tutti_blocks();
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
    tutti_claim_first(&call, &memory->claim);
    TUTTI_ROLLED for (uint32_t left = list->works; left > 0; left--)
    {
        tutti_bridged_collective(&call, list, &passed, memory, left == 1 && list->flows == 0);
    }
    if (list->flows > 0) {
        tutti_bridged_transfers(&call, list, tutti_item_at(list, passed), &memory->messages,
                                &memory->claim);
    }
    tutti_claims_end(&call, &memory->claim);
    tutti_call_save(&call);
}
