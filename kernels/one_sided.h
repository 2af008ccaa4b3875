/* The bodies of the kernels for put, signal and wait, and for the end of an overlap. */
#pragma once

#include "kernels/poison.h"
#include "kernels/quay.h"
#include "kernels/run.h"

TUTTI_INLINE void tutti_sweep_kernel(const struct tutti_world *world,
                                     const struct tutti_sweep *sweep,
                                     struct tutti_bulk_memory *memory)
{
    struct tutti_places *places = &memory->places[tutti_team()];
    struct tutti_reduction sum = {sweep->type, TUTTI_SUM, sweep->count, memory->roster.scalars};
    uint32_t capacity = tutti_strip_bytes(sweep->count);
    uint64_t stride = (uint64_t)tutti_teams() * tutti_blocks() * capacity;
    uint64_t offset = (uint64_t)(tutti_team() * tutti_blocks() + tutti_block()) * capacity;
    tutti_await_previous_kernel();
    bool ok = tutti_load_settled(&world->state->failed) == 0;
    TUTTI_ROLLED for (; ok && offset < sweep->bytes; offset += stride)
    {
        uint32_t bytes = (uint32_t)tutti_clip(sweep->bytes, offset, capacity);
        struct tutti_tile tile = {bytes, sweep->count, 1, sweep->count > 1, false, false, ~0U, 0};
        TUTTI_FOR_LANES(index, sweep->count) {
            places->sources[index] = sweep->sources[index] + offset;
        }
        places->targets[0] = sweep->target + offset;
        tutti_team_sync();
        tutti_move(places, tile, sum);
        tutti_team_sync();
    }
}

/* For one thread. The puts before a signal have ended, in the order of the stream, so the release
 * covers them. */
TUTTI_INLINE void tutti_signal_run(struct tutti_call *call, const struct tutti_signalling *what)
{
    const struct tutti_world *world = call->world;
    uint64_t *counter = &world->state->signals[what->sends][what->peer][what->signal];
    uint64_t goal = tutti_load_settled(counter) + what->count;
    const uint64_t *word = &tutti_heap_of(world, world->rank)->signals[what->peer][what->signal];
    struct tutti_patience patience = {0, 0};
    tutti_store(counter, goal);
    if (what->sends) {
        tutti_store_release(&tutti_heap_of(world, what->peer)->signals[world->rank][what->signal],
                            goal);
        return;
    }
    while ((int64_t)(tutti_load(word) - goal) < 0 &&
           tutti_keep_waiting(call, &patience, 1U << what->peer)) {
    }
    tutti_acquire(word);
}

TUTTI_INLINE void tutti_signal_kernel(const struct tutti_world *world,
                                      const struct tutti_signalling *what, struct tutti_work *work)
{
    struct tutti_call call =
        tutti_call_begin(world, work, (struct tutti_roster *)0, (struct tutti_places *)0);
    tutti_clear_signature(work);
    if (call.ok && tutti_thread() == 0) {
        tutti_signal_run(&call, what);
    }
    tutti_arrive(&call, 1, false, (struct tutti_claim *)0);
    call.now.arrivals++;
    tutti_call_save(&call);
}

/*
 * A rank that has quit no longer waits for FREE, and may send what it has computed from nothing. So
 * its chunks count only if it has ended this collective well, and has not begun the next.
 */
TUTTI_INLINE uint32_t tutti_judge_sender(const struct tutti_world *world,
                                         const struct tutti_quay *quays, uint32_t sender)
{
    const struct tutti_quay *ours = quays + world->rank;
    const struct tutti_quay *theirs = quays + sender;
    bool forced = (tutti_load(&ours->gates[sender]) & TUTTI_GATE_FORCED_BY_RECEIVER) != 0;
    bool agrees = tutti_same_signature(tutti_load_pair(&ours->signature),
                                       tutti_load_pair(&theirs->signature));
    tutti_fence();
    bool quit = (tutti_load(&theirs->quit) |
                 tutti_load(&tutti_heap_of(world, world->rank)->quit[sender])) != 0;
    tutti_fence();
    if (quit && (forced || tutti_load(&theirs->resting) != tutti_load(&ours->ended) + 1)) {
        return sender == world->rank ? TUTTI_ABORTED : TUTTI_PEER_QUIT;
    }
    if (!forced && !agrees) {
        return TUTTI_OVERLAP_DIFFERS;
    }
    return forced ? TUTTI_PEER_GONE : TUTTI_HEALTHY;
}

/* For one thread. Of several causes it reports the one that the others can follow from. */
TUTTI_INLINE bool tutti_give_verdict(const struct tutti_world *world,
                                     const struct tutti_audit *audit, const uint64_t *causes)
{
    const struct tutti_quay *ours = audit->quays + world->rank;
    const uint32_t order =
        TUTTI_OVERLAP_DIFFERS | TUTTI_ABORTED << 4 | TUTTI_PEER_GONE << 8 | TUTTI_PEER_QUIT << 12;
    TUTTI_ROLLED for (uint32_t rest = order; rest != 0; rest >>= 4)
    {
        TUTTI_ROLLED for (uint32_t rank = 0; rank < world->ranks; rank++)
        {
            if (causes[rank] == (rest & 15)) {
                tutti_give_up(world, audit->first_sequence + tutti_load(&ours->ended), rest & 15,
                              rank, tutti_load_pair(&ours->signature),
                              tutti_load_pair(&audit->quays[rank].signature));
                return false;
            }
        }
    }
    return tutti_load(&world->state->failed) == 0;
}

/* One block, after all that has used the chunks. It waits for nothing. */
TUTTI_INLINE void tutti_audit_kernel(const struct tutti_world *world,
                                     const struct tutti_audit *audit, uint64_t *causes)
{
    struct tutti_quay *ours = audit->quays + world->rank;
    tutti_await_previous_kernel();
    TUTTI_FOR_THREADS(sender, world->ranks) {
        causes[sender] = tutti_judge_sender(world, audit->quays, sender);
    }
    tutti_block_all(true);
    if (!tutti_block_all(tutti_thread() != 0 || tutti_give_verdict(world, audit, causes))) {
        tutti_poison_bytes(audit->results[0].target, audit->results[0].bytes);
        tutti_poison_bytes(audit->results[1].target, audit->results[1].bytes);
        return;
    }
    TUTTI_FOR_THREADS(sender, world->ranks) {
        if (sender == world->rank) {
            uint64_t ended = tutti_load(&ours->ended) + 1;
            tutti_store(&ours->ended, ended);
            tutti_store(&ours->resting, ended);
        } else {
            tutti_store(&ours->gates[sender], TUTTI_GATE_FREE);
        }
    }
}
