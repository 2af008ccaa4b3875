/*
 * What a block of the staged protocol moves. Each phase has a column for every chunk that it moves
 * in a round. A column's places differ from round to round only by an offset, so they are worked
 * out once, and the steps need little code.
 */
#pragma once

#include "kernels/call.h"

/* In the order in which a step deals them out: the slowest first. */
enum {
    TUTTI_COMBINE,
    TUTTI_PUSH,
    TUTTI_COLLECT,
    TUTTI_PHASES
};

enum {
    TUTTI_COLUMN_PLACES = 3 /* a column that has more is alone in its phase */
};

struct tutti_column {
    struct tutti_tile tile; /* but for its bytes */
    uint64_t bytes;         /* of the piece, from this block's first chunk on */
};

/* In the block's own memory. */
struct tutti_phase {
    uint32_t count;
    uint32_t strip_bytes;
    uint32_t rows;        /* the strips of a chunk */
    uint32_t delay;       /* in step t it moves round t - delay */
    uint32_t slot_stride; /* from a slot of a ring to its next */
    struct tutti_column columns[TUTTI_NODE_RANKS];
    /* For each column, its sources and then its targets in the first round. */
    char *places[TUTTI_COLUMN_PLACES * TUTTI_NODE_RANKS];
};

/* The offset in a heap of this block's first slot in the ring of that hop and lane. */
TUTTI_INLINE uint32_t tutti_first_slot(const struct tutti_call *call, uint32_t hop, uint32_t lane)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    uint32_t ring = tutti_route_rings(world, &work->route) == 2 ? hop : 0;
    uint32_t lanes = tutti_route_lanes(world, &work->route);
    uint32_t chunk = (ring * work->blocks + call->block) * lanes + (lanes > 1 ? lane : 0);
    return world->staging_offset + (uint32_t)(call->now.sequence & 1) * world->staging_bytes +
           chunk * work->chunk_bytes;
}

/* The offset in a piece of this block's first chunk. */
TUTTI_INLINE uint64_t tutti_first_chunk(const struct tutti_call *call)
{
    return (uint64_t)call->block * call->work->chunk_bytes;
}

/* A copy of that owner's piece, from one source to no target yet. */
TUTTI_INLINE struct tutti_column tutti_column_for(const struct tutti_call *call, uint32_t owner)
{
    uint64_t piece = tutti_piece_bytes(&call->work->route, owner);
    struct tutti_column column = {{0, 1, 0, false, false, false, 0, 0},
                                  tutti_clip(piece, tutti_first_chunk(call), piece)};
    return column;
}

/* Lists the slot at that offset in the heaps of all the span's other ranks. */
TUTTI_INLINE void tutti_target_heaps(const struct tutti_call *call, struct tutti_tile *tile,
                                     char **places, struct tutti_span span, uint32_t slot)
{
    const struct tutti_world *world = call->world;
    tile->multicast_target = call->work->staged_multicast && span.count == world->ranks;
    tile->targets = tile->multicast_target ? 1 : tutti_span_peers(world, span);
    TUTTI_FOR_LANES(turn, tile->targets) {
        char *heap = tutti_heap_base(world, tutti_span_visit(world, span, turn));
        places[tile->sources + turn] = (tile->multicast_target ? world->multicast : heap) + slot;
    }
}

TUTTI_INLINE void tutti_target_place(struct tutti_tile *tile, char **places, char *place)
{
    places[tile->sources + tile->targets++] = place;
}

TUTTI_INLINE void tutti_target_output(struct tutti_tile *tile, char **places, char *output)
{
    tile->user_targets = 1U << tile->targets;
    tutti_target_place(tile, places, output);
}

/* From the input to an owner's ring, or to this rank's own if the switch is to reduce it. */
TUTTI_INLINE struct tutti_column tutti_push_column(const struct tutti_call *call, uint32_t turn,
                                                   char **places)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    bool to_all = route->input_stride == 0;
    uint32_t owner = to_all && tutti_span_has_me(world, route->owners)
                         ? tutti_span_index(world, route->owners, world->rank)
                         : tutti_span_turn(world, route->owners, turn);
    uint32_t peer = tutti_span_member(world, route->owners, owner);
    const char *source = work->input + owner * route->input_stride + tutti_first_chunk(call);
    struct tutti_column column = tutti_column_for(call, owner);
    struct tutti_tile *tile = &column.tile;

    places[0] = (char *)source;
    tile->user_sources = 1;
    if (work->staged_multicast && work->op != TUTTI_NO_OP) {
        tutti_target_place(tile, places,
                           tutti_heap_base(world, world->rank) + tutti_first_slot(call, 0, peer));
    } else if (to_all) {
        tutti_target_heaps(call, tile, places, route->owners,
                           tutti_first_slot(call, 0, world->rank));
    } else if (peer != world->rank) {
        tutti_target_place(tile, places,
                           tutti_heap_base(world, peer) + tutti_first_slot(call, 0, world->rank));
    }
    if (tutti_sender_keeps(world, work, owner)) {
        uint32_t me = tutti_span_index(world, route->senders, world->rank);
        char *kept = work->output + tutti_output_offset(route, me, owner) + tutti_first_chunk(call);
        if (kept != source) {
            tutti_target_output(tile, places, kept);
        }
    }
    return column;
}

/* An owner makes one piece of all that it got, and keeps it or passes it on. */
TUTTI_INLINE struct tutti_column tutti_combine_column(const struct tutti_call *call, char **places)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    uint32_t me = tutti_span_index(world, route->owners, world->rank);
    uint64_t offset = tutti_first_chunk(call);
    struct tutti_column column = tutti_column_for(call, me);
    struct tutti_tile *tile = &column.tile;

    tile->reduces = work->op != TUTTI_NO_OP;
    tile->multicast_source = tile->reduces && work->staged_multicast;
    if (tile->multicast_source) {
        places[0] = world->multicast + tutti_first_slot(call, 0, world->rank);
    } else {
        tile->sources = route->senders.count;
        tile->user_sources = tile->reduces ? 1U << world->rank : 0;
        TUTTI_FOR_LANES(index, tile->sources) {
            uint32_t sender = tutti_span_member(world, route->senders, index);
            places[index] =
                sender == world->rank
                    ? (char *)work->input + me * route->input_stride + offset
                    : tutti_heap_base(world, world->rank) + tutti_first_slot(call, 0, sender);
        }
    }
    tutti_target_heaps(call, tile, places, route->receivers,
                       tutti_first_slot(call, 1, world->rank));
    if (!tutti_route_has_two_hops(route) || tutti_span_has_me(world, route->receivers)) {
        tutti_target_output(tile, places,
                            work->output + tutti_output_offset(route, 0, me) + offset);
    }
    return column;
}

/* From the ring of the last hop to the output. */
TUTTI_INLINE struct tutti_column tutti_collect_column(const struct tutti_call *call, uint32_t turn,
                                                      char **places)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    uint32_t hop = tutti_route_has_two_hops(route) ? 1 : 0;
    struct tutti_span span = hop == 1 ? route->owners : route->senders;
    uint32_t index = tutti_span_turn(world, span, turn);
    struct tutti_column column = tutti_column_for(call, index);

    places[0] = tutti_heap_base(world, world->rank) +
                tutti_first_slot(call, hop, tutti_span_member(world, span, index));
    tutti_target_output(&column.tile, places,
                        work->output + index * route->output_stride + tutti_first_chunk(call));
    return column;
}

TUTTI_INLINE uint32_t tutti_combines(const struct tutti_world *world, const struct tutti_work *work)
{
    return tutti_span_has_me(world, work->route.owners) &&
           (tutti_route_has_two_hops(&work->route) || work->op != TUTTI_NO_OP);
}

/* An owner folds its own piece from its input. A column for that piece would have no target, and
 * the workers that were dealt its strips would stand idle. */
TUTTI_INLINE uint32_t tutti_pushes(const struct tutti_world *world, const struct tutti_work *work)
{
    const struct tutti_route *route = &work->route;
    if (!tutti_span_has_me(world, route->senders)) {
        return 0;
    }
    uint32_t owners = work->op != TUTTI_NO_OP && !work->staged_multicast
                          ? tutti_span_peers(world, route->owners)
                          : route->owners.count;
    return route->input_stride == 0 && owners > 1 ? 1 : owners;
}

TUTTI_INLINE uint32_t tutti_collects(const struct tutti_world *world, const struct tutti_work *work)
{
    const struct tutti_route *route = &work->route;
    if (tutti_route_has_two_hops(route)) {
        return tutti_span_has_me(world, route->receivers) ? tutti_span_peers(world, route->owners)
                                                          : 0;
    }
    return work->op == TUTTI_NO_OP && tutti_span_has_me(world, route->owners)
               ? tutti_span_peers(world, route->senders)
               : 0;
}

/* `fan` is the most sources, or targets, that one of its columns has. */
TUTTI_INLINE void tutti_phase_shape(const struct tutti_call *call, struct tutti_phase *phase,
                                    uint32_t count, uint32_t fan, uint32_t hops_before)
{
    const struct tutti_work *work = call->work;
    uint32_t strip_bytes = tutti_strip_bytes(fan);
    phase->count = count;
    phase->strip_bytes = strip_bytes;
    phase->rows = (work->chunk_bytes + strip_bytes - 1) >> tutti_log2_ceiling(strip_bytes);
    phase->delay = hops_before * work->lag;
    phase->slot_stride = tutti_route_rings(call->world, &work->route) *
                         tutti_route_lanes(call->world, &work->route) * work->blocks *
                         work->chunk_bytes;
}

/* For the whole block: works out this rank's part in the route. A barrier must follow. */
TUTTI_INLINE void tutti_phases_write(const struct tutti_call *call, struct tutti_phase *phases)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    uint32_t combines = tutti_combines(world, work);
    uint32_t pushes = tutti_pushes(world, work);
    uint32_t collects = tutti_collects(world, work);
    if (tutti_thread() == 0) {
        bool two_hops = tutti_route_has_two_hops(&work->route);
        uint32_t fan = work->staged_multicast ? 2 : world->ranks;
        uint32_t copies = two_hops && work->op == TUTTI_NO_OP ? 2 : 1;
        tutti_phase_shape(call, phases + TUTTI_PUSH, pushes,
                          work->route.input_stride == 0 ? fan : copies, 0);
        tutti_phase_shape(call, phases + TUTTI_COMBINE, combines, fan, 1);
        tutti_phase_shape(call, phases + TUTTI_COLLECT, collects, 1, two_hops ? 2 : 1);
    }
    TUTTI_ROLLED for (uint32_t item = tutti_teams() - 1 - tutti_team();
                      item < combines + pushes + collects; item += tutti_teams())
    {
        uint32_t kind = (item >= combines) + (item >= combines + pushes);
        uint32_t turn =
            item - (kind > TUTTI_COMBINE ? combines : 0) - (kind > TUTTI_PUSH ? pushes : 0);
        char **places = phases[kind].places + TUTTI_COLUMN_PLACES * turn;
        phases[kind].columns[turn] = kind == TUTTI_COMBINE ? tutti_combine_column(call, places)
                                     : kind == TUTTI_PUSH
                                         ? tutti_push_column(call, turn, places)
                                         : tutti_collect_column(call, turn, places);
    }
}

/* For a team: lists the places of that many strips of a column, from that row on. */
TUTTI_INLINE struct tutti_tile tutti_phase_tile(const struct tutti_call *call,
                                                const struct tutti_phase *phase, uint32_t round,
                                                uint32_t column, uint32_t row, uint32_t strips)
{
    const struct tutti_work *work = call->work;
    char *const *places = phase->places + TUTTI_COLUMN_PLACES * column;
    struct tutti_tile tile = phase->columns[column].tile;
    uint32_t offset = row * phase->strip_bytes;
    uint64_t in_piece = (uint64_t)round * (work->blocks * work->chunk_bytes) + offset;
    uint64_t in_ring = (round & (2 * work->lag - 1)) * phase->slot_stride + offset;
    uint32_t limit = (uint32_t)tutti_min(strips * phase->strip_bytes, work->chunk_bytes - offset);
    tile.bytes = (uint32_t)tutti_clip(phase->columns[column].bytes, in_piece, limit);
    TUTTI_FOR_LANES(index, tile.sources) {
        call->places->sources[index] =
            places[index] + (tile.user_sources >> index & 1 ? in_piece : in_ring);
    }
    TUTTI_FOR_LANES(index, tile.targets) {
        call->places->targets[index] =
            places[tile.sources + index] + (tile.user_targets >> index & 1 ? in_piece : in_ring);
    }
    return tile;
}
