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

#include "kernels/progress.h"
#include "kernels/signature.h"

/* One tile of a phase: some strips of one chunk. */
struct tutti_spot {
    uint32_t round;
    uint32_t column;
    uint32_t offset; /* in the chunk */
    uint32_t capacity;
    uint32_t strips;
};

TUTTI_INLINE uint32_t tutti_staged_steps(const struct tutti_work *work)
{
    return work->rounds + (tutti_route_has_two_hops(&work->route) ? 2 : 1) * work->lag;
}

/* The offset in a heap of a spot in the ring of that hop and lane. */
TUTTI_INLINE uint32_t tutti_slot(const struct tutti_call *call, struct tutti_spot spot,
                                 uint32_t hop, uint32_t lane)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    uint32_t slot = spot.round & (2 * work->lag - 1);
    uint32_t ring = tutti_route_rings(world, &work->route) == 2 ? 2 * slot + hop : slot;
    uint32_t lanes = tutti_route_lanes(world, &work->route);
    uint32_t chunk = (ring * work->blocks + tutti_block()) * lanes + (lanes > 1 ? lane : 0);
    return world->staging_offset + (uint32_t)(call->now.sequence & 1) * world->staging_bytes +
           chunk * work->chunk_bytes + spot.offset;
}

TUTTI_INLINE uint64_t tutti_piece_offset(const struct tutti_work *work, struct tutti_spot spot)
{
    return ((uint64_t)spot.round * work->blocks + tutti_block()) * work->chunk_bytes + spot.offset;
}

/* A copy from one source to no target yet, at a spot of that owner's piece. */
TUTTI_INLINE struct tutti_tile tutti_tile_at(const struct tutti_work *work, struct tutti_spot spot,
                                             uint32_t owner)
{
    uint64_t limit = tutti_min(spot.capacity, work->chunk_bytes - spot.offset);
    uint64_t piece = tutti_piece_bytes(&work->route, owner);
    uint32_t bytes = (uint32_t)tutti_clip(piece, tutti_piece_offset(work, spot), limit);
    struct tutti_tile tile = {bytes, 1, 0, false, false, false, 0, 0};
    return tile;
}

/* Lists the slot at that offset in the heaps of all the span's other ranks. */
TUTTI_INLINE void tutti_target_heaps(const struct tutti_call *call, struct tutti_tile *tile,
                                     struct tutti_span span, uint32_t slot)
{
    const struct tutti_world *world = call->world;
    tile->multicast_target = call->work->staged_multicast && span.count == world->ranks;
    tile->targets = tile->multicast_target ? 1 : tutti_span_peers(world, span);
    TUTTI_FOR_LANES(turn, tile->targets) {
        char *heap = tutti_heap_base(world, tutti_span_visit(world, span, turn));
        call->places->targets[turn] = (tile->multicast_target ? world->multicast : heap) + slot;
    }
}

TUTTI_INLINE void tutti_target_output(const struct tutti_call *call, struct tutti_tile *tile,
                                      char *output)
{
    tile->user_targets = 1U << tile->targets;
    call->places->targets[tile->targets++] = output;
}

/* From the input to an owner's ring. If the switch is to reduce it, it stays in this rank's heap.
 */
TUTTI_INLINE struct tutti_tile tutti_staged_push(const struct tutti_call *call,
                                                 struct tutti_spot spot)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    bool to_all = route->input_stride == 0;
    uint32_t owner = to_all && tutti_span_has_me(world, route->owners)
                         ? tutti_span_index(world, route->owners, world->rank)
                         : tutti_span_turn(world, route->owners, spot.column);
    uint32_t peer = tutti_span_member(world, route->owners, owner);
    uint64_t offset = tutti_piece_offset(work, spot);
    const char *source = work->input + owner * route->input_stride + offset;
    struct tutti_tile tile = tutti_tile_at(work, spot, owner);

    call->places->sources[0] = source;
    tile.user_sources = 1;
    if (work->staged_multicast && work->op != TUTTI_NO_OP) {
        call->places->targets[tile.targets++] =
            tutti_heap_base(world, world->rank) + tutti_slot(call, spot, 0, peer);
    } else if (to_all) {
        tutti_target_heaps(call, &tile, route->owners, tutti_slot(call, spot, 0, world->rank));
    } else if (peer != world->rank) {
        call->places->targets[tile.targets++] =
            tutti_heap_base(world, peer) + tutti_slot(call, spot, 0, world->rank);
    }
    if (tutti_sender_keeps(world, work, owner)) {
        uint32_t me = tutti_span_index(world, route->senders, world->rank);
        char *kept = work->output + tutti_output_offset(route, me, owner) + offset;
        if (kept != source) {
            tutti_target_output(call, &tile, kept);
        }
    }
    return tile;
}

/* An owner makes one piece of all that it got, and keeps it or passes it on. */
TUTTI_INLINE struct tutti_tile tutti_staged_combine(const struct tutti_call *call,
                                                    struct tutti_spot spot)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    uint32_t me = tutti_span_index(world, route->owners, world->rank);
    uint64_t offset = tutti_piece_offset(work, spot);
    struct tutti_tile tile = tutti_tile_at(work, spot, me);

    tile.reduces = work->op != TUTTI_NO_OP;
    tile.multicast_source = tile.reduces && work->staged_multicast;
    if (tile.multicast_source) {
        call->places->sources[0] = world->multicast + tutti_slot(call, spot, 0, world->rank);
    } else {
        tile.sources = route->senders.count;
        tile.user_sources = tile.reduces ? 1U << world->rank : 0;
        TUTTI_FOR_LANES(index, tile.sources) {
            uint32_t sender = tutti_span_member(world, route->senders, index);
            call->places->sources[index] =
                sender == world->rank
                    ? work->input + me * route->input_stride + offset
                    : tutti_heap_base(world, world->rank) + tutti_slot(call, spot, 0, sender);
        }
    }
    tutti_target_heaps(call, &tile, route->receivers, tutti_slot(call, spot, 1, world->rank));
    if (!tutti_route_has_two_hops(route) || tutti_span_has_me(world, route->receivers)) {
        tutti_target_output(call, &tile, work->output + tutti_output_offset(route, 0, me) + offset);
    }
    return tile;
}

/* From the ring of the last hop to the output. */
TUTTI_INLINE struct tutti_tile tutti_staged_collect(const struct tutti_call *call,
                                                    struct tutti_spot spot)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    uint32_t hop = tutti_route_has_two_hops(route) ? 1 : 0;
    struct tutti_span span = hop == 1 ? route->owners : route->senders;
    uint32_t index = tutti_span_turn(world, span, spot.column);
    struct tutti_tile tile = tutti_tile_at(work, spot, index);

    call->places->sources[0] = tutti_heap_base(world, world->rank) +
                               tutti_slot(call, spot, hop, tutti_span_member(world, span, index));
    tutti_target_output(
        call, &tile, work->output + index * route->output_stride + tutti_piece_offset(work, spot));
    return tile;
}

TUTTI_INLINE struct tutti_phase tutti_phase_of(const struct tutti_work *work, uint32_t columns,
                                               uint32_t fan)
{
    uint32_t strip_bytes = tutti_strip_bytes(fan);
    struct tutti_phase phase = {columns, strip_bytes,
                                (work->chunk_bytes + strip_bytes - 1) / strip_bytes};
    return phase;
}

/* This rank's part in the route. */
TUTTI_INLINE struct tutti_phases tutti_phases_of(const struct tutti_world *world,
                                                 const struct tutti_work *work)
{
    const struct tutti_route *route = &work->route;
    bool two_hops = tutti_route_has_two_hops(route);
    bool reduces = work->op != TUTTI_NO_OP;
    bool owns = tutti_span_has_me(world, route->owners);
    bool to_all = route->input_stride == 0;
    uint32_t pushes = reduces && !work->staged_multicast ? tutti_span_peers(world, route->owners)
                                                         : route->owners.count;
    uint32_t collects = 0;
    if (two_hops && tutti_span_has_me(world, route->receivers)) {
        collects = tutti_span_peers(world, route->owners);
    } else if (!two_hops && !reduces && owns) {
        collects = tutti_span_peers(world, route->senders);
    }
    if (!tutti_span_has_me(world, route->senders)) {
        pushes = 0;
    } else if (to_all) {
        pushes = 1;
    }
    uint32_t fan = work->staged_multicast ? 2 : world->ranks;
    struct tutti_phases phases = {
        tutti_phase_of(work, pushes,
                       to_all                 ? fan
                       : two_hops && !reduces ? 2
                                              : 1),
        tutti_phase_of(work, owns && (two_hops || reduces) ? 1 : 0, fan),
        tutti_phase_of(work, collects, 1),
    };
    return phases;
}

/* Takes the strips from `first` on: at most that many, and none past the end of their chunk. */
TUTTI_INLINE struct tutti_spot tutti_spot_of(struct tutti_phase phase, uint32_t round,
                                             uint32_t first, uint32_t most)
{
    uint32_t column = first / phase.rows;
    uint32_t row = first - column * phase.rows;
    uint32_t strips = phase.rows - row < most ? phase.rows - row : most;
    struct tutti_spot spot = {round, column, row * phase.strip_bytes, strips * phase.strip_bytes,
                              strips};
    return spot;
}

TUTTI_INLINE uint32_t tutti_strips_in(const struct tutti_work *work, struct tutti_phase phase,
                                      uint32_t round)
{
    return round < work->rounds ? phase.columns * phase.rows : 0;
}

/* The strips of all three phases are dealt to the workers, the slowest kind first: one at a time,
 * or as one run for each. */
TUTTI_INLINE void tutti_staged_step(const struct tutti_call *call, uint32_t step)
{
    const struct tutti_work *work = call->work;
    const struct tutti_phases *phases = &call->roster->phases;
    uint32_t combined = step - work->lag;
    uint32_t collected = step - (tutti_staged_steps(work) - work->rounds);
    uint32_t first_push = tutti_strips_in(work, phases->combine, combined);
    uint32_t first_collect = first_push + tutti_strips_in(work, phases->push, step);
    uint32_t strips = first_collect + tutti_strips_in(work, phases->collect, collected);
    uint32_t worker = tutti_team() - tutti_ushers();
    uint32_t workers = tutti_teams() - tutti_ushers();
    uint32_t next = work->deals_runs ? strips * worker / workers : worker;
    uint32_t end = work->deals_runs ? strips * (worker + 1) / workers : strips;
    TUTTI_ROLLED while (next < end)
    {
        uint32_t most = work->deals_runs ? end - next : 1;
        struct tutti_spot spot;
        struct tutti_tile tile;
        if (next < first_push) {
            spot = tutti_spot_of(phases->combine, combined, next, most);
            tile = tutti_staged_combine(call, spot);
        } else if (next < first_collect) {
            spot = tutti_spot_of(phases->push, step, next - first_push, most);
            tile = tutti_staged_push(call, spot);
        } else {
            spot = tutti_spot_of(phases->collect, collected, next - first_collect, most);
            tile = tutti_staged_collect(call, spot);
        }
        next += work->deals_runs ? spot.strips : workers;
        tutti_move_listed(call, tile);
    }
}

/* The first `lag` steps only push, so they need not wait for the peers' signatures. */
TUTTI_INLINE void tutti_staged_run(struct tutti_call *call, bool signatures_checked)
{
    const struct tutti_work *work = call->work;
    uint32_t steps = tutti_staged_steps(work);
    bool multicast = work->staged_multicast;
    if (tutti_thread() == 0) {
        call->roster->phases = tutti_phases_of(call->world, work);
    }
    tutti_tally(call, multicast ? TUTTI_STAGED_MULTICAST : TUTTI_STAGED);
    if (multicast && tutti_is_usher()) {
        tutti_fence_aliases(); /* earlier calls read these slots through unicast addresses */
    }
    TUTTI_ROLLED for (uint32_t step = 0; step < steps; step++)
    {
        if (step > 0 && work->lag == 1) {
            tutti_block_all(true);
            if (tutti_is_usher()) {
                tutti_publish(call, step, multicast);
            }
        }
        if (tutti_is_usher() && step == work->lag && !signatures_checked) {
            tutti_check_signatures(call);
        }
        if (tutti_is_usher() && step >= work->lag && call->ok) {
            tutti_await_peers(call, step + 1 - work->lag, multicast);
        }
        call->ok = tutti_block_all(call->ok);
        if (!call->ok) {
            return;
        }
        if (tutti_is_usher() && work->lag == 2 && step > 0 && step + 1 < steps) {
            tutti_publish(call, step, multicast);
        }
        if (tutti_is_worker()) {
            tutti_staged_step(call, step);
        }
    }
    /* The heap of a peer that has finished, given up or been killed may drop out of the switch's
     * sums. So each shows that it was still there when all had read, which in two hops the last
     * step has told it. */
    if (multicast && work->op != TUTTI_NO_OP) {
        tutti_meet_peers(call, steps, true);
        if (!tutti_route_has_two_hops(&work->route)) {
            tutti_meet_peers(call, steps + 1, false);
        }
    }
}
