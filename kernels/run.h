/* The bodies of the kernels for one node: one packet collective, one bulk collective, or a list. */
#pragma once

#include "kernels/abi/entries.h"
#include "kernels/protocols/direct.h"
#include "kernels/protocols/p2p.h"
#include "kernels/protocols/packet.h"
#include "kernels/protocols/staged.h"
#include "kernels/sync/grid.h"
#include "kernels/sync/poison.h"

/* The memory of one block, for each kind of kernel. */
struct tutti_bulk_memory {
    struct tutti_peer_table peer_table;
    struct tutti_tile_addresses addresses[TUTTI_BULK_THREADS / TUTTI_WARP_THREADS];
};

struct tutti_list_memory {
    struct tutti_bulk_memory bulk;
    struct tutti_phase phases[TUTTI_PHASES];
    struct tutti_work work;
    struct tutti_claim claim;
    struct tutti_counters saved; /* while the messages need the registers */
    struct tutti_cursor cursors[TUTTI_CURSOR_LIMIT];
};

TUTTI_INLINE void tutti_collective_arrive(struct tutti_call *call, struct tutti_claim *claim)
{
    if (tutti_arrive(call, call->work->blocks, claim != NULL, claim) && !call->ok) {
        tutti_poison_output(call->comm, call->work);
    }
}

TUTTI_INLINE void tutti_collective_count(struct tutti_call *call, bool is_packet)
{
    call->now.arrivals += call->work->blocks;
    call->now.sequence++;
    if (is_packet) {
        call->now.packets++;
    } else {
        call->now.clock += call->work->steps + 1; /* with a second meeting */
    }
}

/*
 * A rank with no window starts staging at once. A rank with one first looks at the others' offers,
 * and stages too unless they all match.
 *
 * The signatures need no fence to make the buffers visible: the kernels that filled them have
 * ended, and a kernel's end releases its writes at system scope.
 */
TUTTI_INLINE void tutti_bulk_run(struct tutti_call *call, struct tutti_phase *phases)
{
    const struct tutti_work *work = call->work;
    call->ok = tutti_block_all(call->ok);
    if (!call->ok) {
        return;
    }
    if (tutti_is_sync_warp() && call->block == 0) {
        tutti_send_signature(call, true, true);
    }
    if (work->offers_direct) {
        if (tutti_is_sync_warp()) {
            tutti_check_signatures(call, false);
        }
        struct tutti_offers offers = tutti_read_offers(call);
        if (offers.same_offsets && tutti_is_sync_warp()) {
            tutti_fence_aliases(); /* the buffers were filled through unicast addresses */
        }
        call->ok = tutti_block_all(call->ok);
        if (!call->ok) {
            return;
        }
        if (offers.same_windows) {
            tutti_direct_run(call, offers.same_offsets);
            return;
        }
    }
    tutti_staged_run(call, phases, work->offers_direct);
}

TUTTI_INLINE void tutti_packet_call(const struct tutti_dev_comm *comm,
                                    const struct tutti_work *work,
                                    struct tutti_peer_table *peer_table)
{
    struct tutti_call call =
        tutti_call_begin(comm, work, peer_table, (struct tutti_tile_addresses *)0);
    tutti_packet_run(&call, true);
    tutti_collective_arrive(&call, (struct tutti_claim *)0);
    tutti_collective_count(&call, true);
    tutti_call_save(&call);
}

/* The same call, with constants for what the caller has found it to be. */
TUTTI_INLINE void tutti_common_call(const struct tutti_dev_comm *comm, struct tutti_work work,
                                    struct tutti_peer_table *peer_table, uint8_t type, uint8_t op)
{
    work.type = type;
    work.op = op;
    work.scalar = 0;
    work.scalar_is_address = false;
    work.route.receivers.count = op == TUTTI_NO_OP ? 0 : work.route.receivers.count;
    tutti_packet_call(comm, &work, peer_table);
}

/* A small call runs each instruction about once, so its time goes by the code that is fetched. The
 * common ones get a copy of their own, with no other in its way. */
TUTTI_INLINE void tutti_packet_kernel(const struct tutti_dev_comm *comm,
                                      const struct tutti_work *work,
                                      struct tutti_peer_table *peer_table)
{
    bool is_short_sum = work->op == TUTTI_SUM && comm->ranks <= TUTTI_LINE_BATCH;
    if (work->op == TUTTI_NO_OP && !tutti_route_has_two_hops(&work->route)) {
        tutti_common_call(comm, *work, peer_table, TUTTI_UINT8, TUTTI_NO_OP);
    } else if (is_short_sum && work->type == TUTTI_BFLOAT16) {
        tutti_common_call(comm, *work, peer_table, TUTTI_BFLOAT16, TUTTI_SUM);
    } else if (is_short_sum && work->type == TUTTI_FLOAT32) {
        tutti_common_call(comm, *work, peer_table, TUTTI_FLOAT32, TUTTI_SUM);
    } else {
        tutti_packet_call(comm, work, peer_table);
    }
}

TUTTI_INLINE void tutti_bulk_kernel(const struct tutti_dev_comm *comm,
                                    const struct tutti_work *work, struct tutti_bulk_memory *memory,
                                    struct tutti_phase *phases)
{
    struct tutti_call call =
        tutti_call_begin(comm, work, &memory->peer_table, &memory->addresses[tutti_warp()]);
    tutti_bulk_run(&call, phases);
    tutti_collective_arrive(&call, (struct tutti_claim *)0);
    tutti_admit_next_kernel();
    tutti_collective_count(&call, false);
    tutti_call_save(&call);
}

/* For the whole block: copies words of the list into its own memory. */
TUTTI_INLINE void tutti_copy_item(void *to, const uint64_t *item, uint32_t words)
{
    TUTTI_FOR_THREADS(index, words) {
        tutti_read_item((uint64_t *)to + index, item + index, sizeof *item);
    }
    tutti_block_all(true);
}

TUTTI_INLINE void tutti_list_collective(struct tutti_call *call, const uint64_t *item,
                                        struct tutti_list_memory *memory)
{
    struct tutti_work *work = &memory->work;
    tutti_copy_item(work, item, TUTTI_WORDS(struct tutti_work));
    TUTTI_ROLLED while (tutti_claimed(call, &memory->claim) < work->blocks)
    {
        call->block = (uint32_t)tutti_claimed(call, &memory->claim);
        tutti_await_earlier_works(call, &memory->claim);
        if (work->is_packet) {
            tutti_packet_run(call, false);
        } else {
            tutti_bulk_run(call, memory->phases);
        }
        tutti_collective_arrive(call, &memory->claim);
    }
    tutti_collective_count(call, work->is_packet);
    tutti_block_all(true); /* the next work takes this one's memory */
}

/* Messages have no signature and no operator. A barrier must follow. */
TUTTI_INLINE void tutti_clear_signature(struct tutti_work *work)
{
    if (tutti_thread() == 0) {
        work->signature.low = 0;
        work->signature.high = 0;
        work->op = TUTTI_NO_OP;
    }
}

/* The messages of a list have as many logical blocks as the grid has blocks. Returns whether this
 * was the last of them, and all have succeeded. */
TUTTI_INLINE bool tutti_p2p_arrive(struct tutti_call *call, const struct tutti_list *list,
                                   const struct tutti_p2p *p2p, struct tutti_claim *claim)
{
    if (!tutti_arrive(call, tutti_blocks(), p2p->multinode, claim)) {
        return false;
    }
    if (call->ok) {
        tutti_p2p_count(call->comm, p2p);
    } else {
        tutti_poison_messages(p2p, list->messages);
    }
    return call->ok;
}

TUTTI_INLINE void tutti_list_p2p(struct tutti_call *call, const struct tutti_list *list,
                                 const struct tutti_flow *flows, struct tutti_list_memory *memory)
{
    struct tutti_p2p p2p = {flows, list->flows, memory->cursors, false};
    if (tutti_thread() == 0) {
        memory->saved = call->now;
    }
    tutti_clear_signature(&memory->work);
    TUTTI_ROLLED while (tutti_claimed(call, &memory->claim) < tutti_blocks())
    {
        call->block = (uint32_t)tutti_claimed(call, &memory->claim);
        tutti_await_earlier_works(call, &memory->claim);
        if (call->ok) {
            tutti_p2p_run(call, &p2p, 0, list->flows);
        }
        call->now = memory->saved;
        tutti_p2p_arrive(call, list, &p2p, &memory->claim);
    }
    call->now.arrivals += tutti_blocks();
}

TUTTI_INLINE void tutti_list_kernel(const struct tutti_dev_comm *comm,
                                    const struct tutti_list *list, struct tutti_list_memory *memory)
{
    const struct tutti_work *works =
        (const struct tutti_work *)(list->items != NULL ? list->items : list->inline_items);
    struct tutti_call call = tutti_call_begin(comm, &memory->work, &memory->bulk.peer_table,
                                              &memory->bulk.addresses[tutti_warp()]);
    tutti_claim_first(&call, &memory->claim);
    TUTTI_ROLLED for (uint32_t index = 0; index < list->works; index++)
    {
        tutti_list_collective(&call, (const uint64_t *)(works + index), memory);
    }
    if (list->flows > 0) {
        tutti_list_p2p(&call, list, (const struct tutti_flow *)(works + list->works), memory);
    }
    tutti_admit_next_kernel();
    tutti_claims_end(&call, &memory->claim);
    tutti_call_save(&call);
}
