/*
 * The staged protocol, for large messages at any address. Each block streams its share of every
 * piece, a chunk a round, through rings in the peers' heaps. In step t it pushes round t, combines
 * round t - lag and collects round t - 2 lag.
 *
 * Step t starts once every peer has done step t - lag. That brings the data to read, and frees the
 * slots to write, which were last read in step t - lag since a ring has 2 lag of them. With a lag
 * of 2 the signal for one step travels while the next one runs.
 */
#pragma once

#include "kernels/protocols/phases.h"
#include "kernels/sync/progress.h"
#include "kernels/sync/signature.h"

TUTTI_INLINE uint32_t tutti_warp_tiles_in(const struct tutti_work *work,
                                          const struct tutti_phase *phase, uint32_t step)
{
    return step - phase->delay < work->rounds ? phase->count * phase->rows : 0;
}

/* The strips of all three phases are dealt round the workers, a hand of neighbours at a time. */
TUTTI_INLINE void tutti_staged_step(const struct tutti_call *call, const struct tutti_phase *phases,
                                    uint32_t step)
{
    const struct tutti_work *work = call->work;
    uint32_t first_push = tutti_warp_tiles_in(work, phases + TUTTI_COMBINE, step);
    uint32_t first_collect = first_push + tutti_warp_tiles_in(work, phases + TUTTI_PUSH, step);
    uint32_t warp_tiles = first_collect + tutti_warp_tiles_in(work, phases + TUTTI_COLLECT, step);
    uint32_t workers = tutti_bulk_workers();
    uint32_t tiles_per_turn = (warp_tiles + work->turns * workers - 1) / (work->turns * workers);
    uint32_t next = (tutti_warp() - tutti_sync_warps()) * tiles_per_turn;
    uint32_t left = tiles_per_turn;
    TUTTI_ROLLED while (next < warp_tiles)
    {
        const struct tutti_phase *phase = phases + (next >= first_push) + (next >= first_collect);
        uint32_t first = next >= first_collect ? first_collect
                         : next >= first_push  ? first_push
                                               : 0;
        uint32_t column = (next - first) / phase->rows;
        uint32_t row = (next - first) % phase->rows;
        uint32_t taken = (uint32_t)tutti_min(left, phase->rows - row);
        next += taken < left ? taken : taken + (workers - 1) * tiles_per_turn;
        left = taken < left ? left - taken : tiles_per_turn;
        tutti_move_listed(call,
                          tutti_phase_tile(call, phase, step - phase->delay, column, row, taken));
    }
}

/* The first `lag` steps only push, so they need not wait for the peers' signatures. */
TUTTI_INLINE void tutti_staged_run(struct tutti_call *call, struct tutti_phase *phases,
                                   bool signatures_checked)
{
    const struct tutti_work *work = call->work;
    uint32_t steps = work->steps;
    bool multicast = work->staged_multicast;
    tutti_phases_write(call, phases);
    tutti_tally(call, multicast ? TUTTI_STAGED_MULTICAST : TUTTI_STAGED);
    if (multicast && tutti_is_sync_warp()) {
        tutti_fence_aliases(); /* earlier calls read these slots through unicast addresses */
        TUTTI_FOR_LANES(rank, call->comm->ranks) {
            call->peer_table->scalars[rank] =
                (uintptr_t)tutti_heap_base(call->comm, rank) - (uintptr_t)call->comm->multicast;
        }
    }
    TUTTI_ROLLED for (uint32_t step = 0; step < steps; step++)
    {
        if (step > 0 && work->lag == 1) {
            tutti_block_all(true);
            if (tutti_is_sync_warp()) {
                tutti_publish(call, step, multicast);
            }
        }
        if (tutti_is_sync_warp() && step == work->lag && !signatures_checked) {
            tutti_check_signatures(call, false);
        }
        if (tutti_is_sync_warp() && step >= work->lag && call->ok) {
            tutti_await_peers(call, step + 1 - work->lag, multicast);
        }
        call->ok = tutti_block_all(call->ok);
        if (!call->ok) {
            return;
        }
        if (tutti_is_sync_warp() && work->lag == 2 && step > 0 && step + 1 < steps) {
            tutti_publish(call, step, multicast);
        }
        if (tutti_is_worker()) {
            tutti_staged_step(call, phases, step);
        }
    }
    /* The heap of a peer that has finished, given up or been killed may drop out of the switch's
     * sums. So each shows that it was still there when all had read, which in two hops the last
     * step has told it. */
    if (multicast && work->op != TUTTI_NO_OP) {
        tutti_peer_barrier(call, steps, true);
        if (!tutti_route_has_two_hops(&work->route)) {
            tutti_peer_barrier(call, steps + 1, false);
        }
    }
}
