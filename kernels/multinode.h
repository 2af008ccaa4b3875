/* The body of the one kernel of a communicator that spans nodes: a list of relays and messages. */
#pragma once

#include "kernels/protocols/relay.h"
#include "kernels/run.h"

struct tutti_p2p_memory {
    struct tutti_work work;
    struct tutti_net_op net_op;
    struct tutti_counters saved; /* while the messages need the registers */
    struct tutti_cursor cursors[TUTTI_BLOCK_FLOWS + 1 + TUTTI_BULK_THREADS / TUTTI_WARP_THREADS];
};

struct tutti_multinode_memory {
    struct tutti_bulk_memory bulk;
    struct tutti_claim claim;
    union {
        struct tutti_program program;     /* for the collectives */
        struct tutti_p2p_memory messages; /* which follow them */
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

TUTTI_INLINE void tutti_multinode_collective(struct tutti_call *call, const struct tutti_list *list,
                                             uint32_t *passed,
                                             struct tutti_multinode_memory *memory, bool is_last)
{
    const uint64_t *item = tutti_item_at(list, *passed);
    struct tutti_program *program = &memory->program;
    const struct tutti_relay *relay = &program->relay;
    tutti_copy_item(&program->relay, item, TUTTI_WORDS(struct tutti_relay));
    uint32_t head = TUTTI_WORDS(struct tutti_relay) +
                    relay->net_op.transfers * TUTTI_WORDS(struct tutti_net_transfer);
    const uint64_t *net_op =
        item + TUTTI_WORDS(struct tutti_relay) - TUTTI_WORDS(struct tutti_net_op);
    *passed += head + relay->program_words;
    if (tutti_thread() == 0) {
        program->words = item + head;
        program->half = (uint32_t)(call->now.sequence & 1) * call->comm->staging_bytes;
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
            tutti_relay_run(call, program, net_op, step);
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
TUTTI_INLINE void tutti_clear_depot(const struct tutti_dev_comm *comm, const struct tutti_p2p *p2p)
{
    TUTTI_ROLLED for (uint32_t index = 0; index < p2p->flow_count; index++)
    {
        struct tutti_flow flow;
        tutti_read_item(&flow, p2p->flows + index, sizeof flow);
        TUTTI_FOR_THREADS(slot, tutti_min(flow.depot_slots, flow.chunks)) {
            tutti_store(&comm->control->slot_words[0][flow.depot_first + slot], 0);
            tutti_store(&comm->control->slot_words[1][flow.depot_first + slot], 0);
        }
    }
}

/* Where a batch of flows starts. The two flows of one peer stay in one batch. */
TUTTI_INLINE uint32_t tutti_batch_start(const struct tutti_p2p *p2p, uint32_t batch)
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
        uint32_t start = tutti_batch_start(p2p, batch);
        tutti_p2p_run(call, p2p, start, tutti_batch_start(p2p, batch + 1) - start);
    }
}

/* The order follows the messages. The kernel ends only when its last send has left the depot. */
TUTTI_INLINE void tutti_multinode_p2p(struct tutti_call *call, const struct tutti_list *list,
                                      const uint64_t *item, struct tutti_p2p_memory *memory,
                                      struct tutti_claim *claim)
{
    struct tutti_p2p p2p = {(const struct tutti_flow *)item, list->flows, memory->cursors, true};
    if (tutti_thread() == 0) {
        memory->saved = call->now;
    }
    const uint64_t *net_op = (const uint64_t *)tutti_message_at(&p2p, list->messages);
    call->work = &memory->work;
    tutti_clear_signature(&memory->work);
    tutti_copy_item(&memory->net_op, net_op, TUTTI_WORDS(struct tutti_net_op));
    TUTTI_ROLLED while (tutti_claimed(call, claim) < tutti_blocks())
    {
        call->block = (uint32_t)tutti_claimed(call, claim);
        tutti_await_earlier_works(call, claim);
        if (call->ok && call->block == 0 && tutti_is_sync_warp()) {
            tutti_post_net_op(call, &memory->net_op, net_op);
        }
        tutti_p2p_batches(call, &p2p);
        call->now = memory->saved;
        if (call->ok && call->block == 0 && tutti_is_sync_warp()) {
            tutti_await_service(call, memory->net_op.couriers);
        }
        if (tutti_p2p_arrive(call, list, &p2p, claim)) {
            tutti_fence(); /* the couriers' stores, which another block has seen, come first */
            tutti_clear_depot(call->comm, &p2p);
        }
    }
    call->now.arrivals += tutti_blocks();
}

TUTTI_INLINE void tutti_multinode_kernel(const struct tutti_dev_comm *comm,
                                         const struct tutti_list *list,
                                         struct tutti_multinode_memory *memory)
{
    uint32_t passed = 0; /* words of the list */
    struct tutti_call call =
        tutti_call_begin(comm, &memory->program.relay.work, &memory->bulk.peer_table,
                         &memory->bulk.addresses[tutti_warp()]);
    call.now.packets = 0; /* there are none, and a constant needs no register */
    tutti_claim_first(&call, &memory->claim);
    TUTTI_ROLLED for (uint32_t left = list->works; left > 0; left--)
    {
        tutti_multinode_collective(&call, list, &passed, memory, left == 1 && list->flows == 0);
    }
    if (list->flows > 0) {
        tutti_multinode_p2p(&call, list, tutti_item_at(list, passed), &memory->messages,
                            &memory->claim);
    }
    tutti_claims_end(&call, &memory->claim);
    tutti_call_save(&call);
}
