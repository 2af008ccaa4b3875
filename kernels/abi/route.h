/* Questions about a route, for the planner and the protocols alike. */
#pragma once

#include "kernels/abi/dev_comm.h"

TUTTI_INLINE uint64_t tutti_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

TUTTI_INLINE bool tutti_is_power_of_two(uint32_t number)
{
    return (number & (number - 1)) == 0;
}

/* How much of [offset, offset + limit) lies below `total`. */
TUTTI_INLINE uint64_t tutti_clip(uint64_t total, uint64_t offset, uint64_t limit)
{
    return offset < total ? tutti_min(total - offset, limit) : 0;
}

/* value modulo limit, for a value below twice the limit. */
TUTTI_INLINE uint32_t tutti_wrap(uint32_t value, uint32_t limit)
{
    return value < limit ? value : value - limit;
}

TUTTI_INLINE uint32_t tutti_span_member(const struct tutti_dev_comm *comm, struct tutti_span span,
                                        uint32_t index)
{
    return tutti_wrap(span.first + index, comm->ranks);
}

TUTTI_INLINE uint32_t tutti_span_index(const struct tutti_dev_comm *comm, struct tutti_span span,
                                       uint32_t rank)
{
    return tutti_wrap(rank + comm->ranks - span.first, comm->ranks);
}

TUTTI_INLINE bool tutti_span_has_me(const struct tutti_dev_comm *comm, struct tutti_span span)
{
    return tutti_span_index(comm, span, comm->rank) < span.count;
}

/* How many of the span's ranks are not this one. */
TUTTI_INLINE uint32_t tutti_span_peers(const struct tutti_dev_comm *comm, struct tutti_span span)
{
    return span.count - (tutti_span_has_me(comm, span) ? 1 : 0);
}

/* The index of the member to visit on a given turn. Each rank starts after itself, so that they do
 * not all store to the same peer at once, and comes to itself last. */
TUTTI_INLINE uint32_t tutti_span_turn(const struct tutti_dev_comm *comm, struct tutti_span span,
                                      uint32_t turn)
{
    uint32_t mine = tutti_span_index(comm, span, comm->rank);
    return mine < span.count ? tutti_wrap(mine + 1 + turn, span.count) : turn;
}

TUTTI_INLINE uint32_t tutti_span_visit(const struct tutti_dev_comm *comm, struct tutti_span span,
                                       uint32_t turn)
{
    return tutti_span_member(comm, span, tutti_span_turn(comm, span, turn));
}

TUTTI_INLINE bool tutti_route_has_two_hops(const struct tutti_route *route)
{
    return route->receivers.count > 0;
}

/* Whether all that one of two ranks has goes to the other, in one hop. */
TUTTI_INLINE bool tutti_route_is_one_way(const struct tutti_route *route)
{
    return route->senders.count == 2 && route->owners.count == 1;
}

/* How many ranks may stage a piece in one heap. */
TUTTI_INLINE uint32_t tutti_route_lanes(const struct tutti_dev_comm *comm,
                                        const struct tutti_route *route)
{
    if (tutti_route_has_two_hops(route)) {
        return comm->ranks;
    }
    return tutti_route_is_one_way(route) ? 1 : route->senders.count;
}

/* The rings of each lane. Where a root owns no piece, a heap gets only one hop from each sender. */
TUTTI_INLINE uint32_t tutti_route_rings(const struct tutti_dev_comm *comm,
                                        const struct tutti_route *route)
{
    return tutti_route_has_two_hops(route) && route->owners.count == comm->ranks ? 2 : 1;
}

/* The size of the piece of the owner with that index. */
TUTTI_INLINE uint64_t tutti_piece_bytes(const struct tutti_route *route, uint32_t owner)
{
    uint64_t offset = tutti_route_has_two_hops(route) ? owner * route->piece_bytes : 0;
    return tutti_clip(route->output_bytes, offset, route->piece_bytes);
}

/* Where in an output the piece goes that passed from that sender to that owner, both by index. */
TUTTI_INLINE uint64_t tutti_output_offset(const struct tutti_route *route, uint32_t sender,
                                          uint32_t owner)
{
    return (tutti_route_has_two_hops(route) ? owner : sender) * route->output_stride;
}

/* Whether a sender also copies the piece for that owner to its own output: because it is the owner,
 * or because it is the root of a broadcast, to which nothing comes back. */
TUTTI_INLINE bool tutti_sender_keeps(const struct tutti_dev_comm *comm,
                                     const struct tutti_work *work, uint32_t owner)
{
    const struct tutti_route *route = &work->route;
    return work->op == TUTTI_NO_OP && (tutti_route_has_two_hops(route) ||
                                       tutti_span_member(comm, route->owners, owner) == comm->rank);
}

/* Whether a GPU can fold that many sources in registers. Other averages need divisions, which would
 * double the code of that loop. */
TUTTI_INLINE bool tutti_reduces_in_registers(struct tutti_reduction reduction, uint32_t sources)
{
    uint32_t type = reduction.type;
    bool is_float = type == TUTTI_FLOAT32 || type == TUTTI_BFLOAT16 || type == TUTTI_FLOAT16;
    bool adds =
        reduction.op == TUTTI_SUM && (is_float || type == TUTTI_INT32 || type == TUTTI_UINT32);
    bool halves =
        reduction.op == TUTTI_AVERAGE && is_float && tutti_is_power_of_two(reduction.ranks);
    return (adds || halves) && sources >= 2 &&
           sources <= TUTTI_WARP_TILE_BYTES / (TUTTI_WARP_THREADS * TUTTI_VECTOR_BYTES);
}
