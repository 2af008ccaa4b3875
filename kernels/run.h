/* The bodies of the kernels for one node: one packet collective, one bulk collective, or a list. */
#pragma once

#include "kernels/direct.h"
#include "kernels/entries.h"
#include "kernels/packet.h"
#include "kernels/poison.h"
#include "kernels/staged.h"
#include "kernels/transfer.h"

/* The memory of one block, for each kind of kernel. */
struct tutti_bulk_memory {
    struct tutti_roster roster;
    struct tutti_places places[TUTTI_BULK_THREADS / TUTTI_WARP_THREADS];
};

struct tutti_list_memory {
    struct tutti_bulk_memory bulk;
    struct tutti_phase phases[TUTTI_PHASES];
    struct tutti_work work;
    struct tutti_counters parked; /* while the messages need the registers */
    struct tutti_cursor cursors[TUTTI_CURSOR_LIMIT];
};

TUTTI_INLINE struct tutti_call tutti_call_begin(const struct tutti_world *world,
                                                const struct tutti_work *work,
                                                struct tutti_roster *roster,
                                                struct tutti_places *places)
{
    const struct tutti_counters *counters = &world->state->counters[tutti_block()];
    struct tutti_call call;
    tutti_await_previous_kernel();
    call.world = world;
    call.work = work;
    call.roster = roster;
    call.places = places;
    call.now.sequence = tutti_load_settled(&counters->sequence);
    call.now.packets = tutti_load_settled(&counters->packets);
    call.now.clock = tutti_load_settled(&counters->clock);
    call.now.arrivals = tutti_load_settled(&counters->arrivals);
    call.ok = tutti_load_settled(&world->state->failed) == 0;
    return call;
}

/* A block writes the copies that no other block of this grid reads, so the next launch finds all of
 * them up to date, whatever its grid. For the whole block, after a barrier. */
TUTTI_INLINE void tutti_call_save(const struct tutti_call *call)
{
    struct tutti_pair first = {call->now.sequence, call->now.packets};
    struct tutti_pair second = {call->now.clock, call->now.arrivals};
    TUTTI_ROLLED for (uint32_t copy = tutti_block() + tutti_thread() * tutti_blocks();
                      copy < TUTTI_BLOCK_LIMIT; copy += tutti_threads() * tutti_blocks())
    {
        struct tutti_pair *pairs = (struct tutti_pair *)&call->world->state->counters[copy];
        tutti_store_pair(pairs, first);
        tutti_store_pair(pairs + 1, second);
    }
}

/* Counts this block as done with the current work. With `fenced`, whoever then sees the count also
 * sees what the block wrote. */
TUTTI_INLINE void tutti_arrive(struct tutti_call *call, bool fenced)
{
    call->ok = tutti_block_all(call->ok);
    call->now.arrivals += tutti_blocks();
    if (tutti_thread() == 0) {
        if (fenced || !call->ok) {
            tutti_fence();
        }
        tutti_add(&call->world->state->arrived, 1);
    }
}

/* This wait needs no way out: every block arrives, since all its waits for peers can end. */
TUTTI_INLINE void tutti_await_blocks(const struct tutti_call *call)
{
    uint32_t polls = 0;
    while (tutti_thread() == 0 && tutti_blocks() > 1 &&
           (int64_t)(tutti_load_acquire(&call->world->state->arrived) - call->now.arrivals) < 0) {
        tutti_pause(call->world, ++polls);
    }
    tutti_block_all(true);
}

/* Picks one of the blocks that failed to do the poisoning. It waits for all the others, or one of
 * them could send poisoned input to a peer as if it were data. */
TUTTI_INLINE bool tutti_elect_poisoner(const struct tutti_call *call)
{
    uint64_t *poisoner = &call->world->state->poisoner;
    uint64_t work = call->now.arrivals;
    if (call->ok ||
        !tutti_block_all(tutti_thread() != 0 || tutti_exchange(poisoner, work) != work)) {
        return false;
    }
    tutti_await_blocks(call);
    tutti_fence();
    return true;
}

TUTTI_INLINE void tutti_collective_end(struct tutti_call *call, bool is_packet, bool fenced)
{
    tutti_arrive(call, fenced);
    if (tutti_elect_poisoner(call)) {
        tutti_poison_output(call->world, call->work);
    }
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
    if (tutti_is_usher() && tutti_block() == 0) {
        tutti_send_signature(call);
    }
    if (work->offers_direct) {
        if (tutti_is_usher()) {
            tutti_check_signatures(call);
        }
        struct tutti_offers offers = tutti_direct_meet(call);
        if (offers.same_offsets && tutti_is_usher()) {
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

TUTTI_INLINE void tutti_packet_call(const struct tutti_world *world, const struct tutti_work *work,
                                    struct tutti_roster *roster)
{
    struct tutti_call call = tutti_call_begin(world, work, roster, (struct tutti_places *)0);
    tutti_packet_run(&call);
    if (tutti_is_usher()) { /* it has seen that all blocks of all peers are running */
        tutti_team_sync();
        tutti_admit_next_kernel();
    }
    tutti_collective_end(&call, true, false);
    tutti_call_save(&call);
}

/* The same call, with constants for what the caller has found it to be. */
TUTTI_INLINE void tutti_common_call(const struct tutti_world *world, struct tutti_work work,
                                    struct tutti_roster *roster, uint8_t type, uint8_t op)
{
    work.type = type;
    work.op = op;
    work.scalar = 0;
    work.scalar_is_address = false;
    work.route.receivers.count = op == TUTTI_NO_OP ? 0 : work.route.receivers.count;
    tutti_packet_call(world, &work, roster);
}

/* A small call runs each instruction about once, so its time goes by the code that is fetched. The
 * common ones get a copy of their own, with no other in its way. */
TUTTI_INLINE void tutti_packet_kernel(const struct tutti_world *world,
                                      const struct tutti_work *work, struct tutti_roster *roster)
{
    bool is_short_sum = work->op == TUTTI_SUM && world->ranks <= TUTTI_LINE_BATCH;
    if (work->op == TUTTI_NO_OP && !tutti_route_has_two_hops(&work->route)) {
        tutti_common_call(world, *work, roster, TUTTI_UINT8, TUTTI_NO_OP);
    } else if (is_short_sum && work->type == TUTTI_BFLOAT16) {
        tutti_common_call(world, *work, roster, TUTTI_BFLOAT16, TUTTI_SUM);
    } else if (is_short_sum && work->type == TUTTI_FLOAT32) {
        tutti_common_call(world, *work, roster, TUTTI_FLOAT32, TUTTI_SUM);
    } else {
        tutti_packet_call(world, work, roster);
    }
}

TUTTI_INLINE void tutti_bulk_kernel(const struct tutti_world *world, const struct tutti_work *work,
                                    struct tutti_bulk_memory *memory, struct tutti_phase *phases)
{
    struct tutti_call call =
        tutti_call_begin(world, work, &memory->roster, &memory->places[tutti_team()]);
    tutti_bulk_run(&call, phases);
    tutti_collective_end(&call, false, false);
    tutti_admit_next_kernel();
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

/* Between two works of a list, a barrier of the whole grid stands in for the end of a kernel. */
TUTTI_INLINE void tutti_list_barrier(struct tutti_call *call)
{
    tutti_await_blocks(call);
    if (tutti_block() == 0 && tutti_is_usher()) {
        tutti_fence(); /* with the next signature, it releases what all blocks have done */
    }
    call->ok = tutti_block_all(tutti_load(&call->world->state->failed) == 0);
}

TUTTI_INLINE void tutti_list_collective(struct tutti_call *call, const uint64_t *item,
                                        struct tutti_list_memory *memory)
{
    struct tutti_work *work = &memory->work;
    tutti_copy_item(work, item, TUTTI_WORDS(struct tutti_work));
    if (tutti_block() < work->blocks && work->is_packet) {
        tutti_packet_run(call);
    } else if (tutti_block() < work->blocks) {
        tutti_bulk_run(call, memory->phases);
    }
    tutti_collective_end(call, work->is_packet, true);
    tutti_list_barrier(call);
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

TUTTI_INLINE void tutti_transfers_end(struct tutti_call *call, const struct tutti_list *list,
                                      const struct tutti_transfers *transfers)
{
    tutti_arrive(call, transfers->bridged);
    if (!transfers->bridged) {
        tutti_admit_next_kernel();
    }
    if (tutti_elect_poisoner(call)) {
        tutti_poison_messages(transfers, list->messages);
    }
    if (tutti_block() == 0 && call->ok) {
        tutti_await_blocks(call);
        tutti_transfer_count(call->world, transfers);
    }
}

TUTTI_INLINE void tutti_list_kernel(const struct tutti_world *world, const struct tutti_list *list,
                                    struct tutti_list_memory *memory)
{
    const struct tutti_work *works =
        (const struct tutti_work *)(list->items != NULL ? list->items : list->inline_items);
    struct tutti_call call = tutti_call_begin(world, &memory->work, &memory->bulk.roster,
                                              &memory->bulk.places[tutti_team()]);
    TUTTI_ROLLED for (uint32_t index = 0; index < list->works; index++)
    {
        tutti_list_collective(&call, (const uint64_t *)(works + index), memory);
    }
    if (list->flows > 0) {
        struct tutti_transfers transfers = {(const struct tutti_flow *)(works + list->works),
                                            list->flows, memory->cursors, false};
        if (tutti_thread() == 0) {
            memory->parked = call.now;
        }
        tutti_clear_signature(&memory->work);
        call.ok = tutti_block_all(call.ok);
        if (call.ok) {
            tutti_transfer_run(&call, &transfers);
        }
        call.now = memory->parked;
        tutti_transfers_end(&call, list, &transfers);
    }
    tutti_admit_next_kernel();
    tutti_call_save(&call);
}
