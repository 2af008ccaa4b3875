/*
 * The packet protocol, for small messages. Each 8-byte word that is stored in a peer's heap holds 4
 * bytes of data and a flag, so the data is there when the flag is: no fence, and no barrier.
 *
 * One thread sends and later overwrites any given line of a buffer, which makes in-place calls
 * safe.
 */
#pragma once

#include "kernels/signature.h"

struct tutti_packets {
    uint32_t flag;
    uint32_t buffer; /* the offset in a heap of this call's half of the packet region */
    uint32_t worker; /* among the workers of all blocks */
    uint32_t workers;
    uint32_t shift; /* an item is a turn << shift | a line */
};

TUTTI_INLINE uint32_t tutti_packet_buffer(const struct tutti_world *world, uint64_t packets)
{
    return world->packet_offset +
           (uint32_t)(packets & 1) * 2 * world->ranks * world->packet_lane_bytes;
}

TUTTI_INLINE struct tutti_pair *tutti_packet_at(const struct tutti_world *world,
                                                const struct tutti_packets *packets,
                                                uint32_t holder, uint32_t hop, uint32_t sender,
                                                uint32_t line)
{
    uint32_t lane = packets->buffer + (hop * world->ranks + sender) * world->packet_lane_bytes;
    return (struct tutti_pair *)(tutti_heap_base(world, holder) + lane) + line;
}

TUTTI_INLINE void tutti_packet_put(const struct tutti_call *call,
                                   const struct tutti_packets *packets, uint32_t peer, uint32_t hop,
                                   uint32_t line, uint64_t data)
{
    uint64_t flag = (uint64_t)packets->flag << 32;
    struct tutti_pair packet = {flag | (uint32_t)data, flag | data >> 32};
    if (call->ok) {
        tutti_store_pair(tutti_packet_at(call->world, packets, peer, hop, call->world->rank, line),
                         packet);
    }
}

TUTTI_INLINE void tutti_packet_put_all(const struct tutti_call *call,
                                       const struct tutti_packets *packets, struct tutti_span span,
                                       uint32_t hop, uint32_t line, uint64_t data)
{
    TUTTI_ROLLED for (uint32_t turn = 0; turn < tutti_span_peers(call->world, span); turn++)
    {
        tutti_packet_put(call, packets, tutti_span_visit(call->world, span, turn), hop, line, data);
    }
}

TUTTI_INLINE bool tutti_packet_is_new(const struct tutti_packets *packets, struct tutti_pair packet)
{
    return packet.low >> 32 == packets->flag && packet.high >> 32 == packets->flag;
}

TUTTI_INLINE uint64_t tutti_packet_data(struct tutti_pair packet)
{
    return packet.high << 32 | (uint32_t)packet.low;
}

TUTTI_INLINE uint64_t tutti_packet_get(struct tutti_call *call, const struct tutti_packets *packets,
                                       uint32_t peer, uint32_t hop, uint32_t line)
{
    const struct tutti_pair *at =
        tutti_packet_at(call->world, packets, call->world->rank, hop, peer, line);
    struct tutti_patience patience = {0, 0};
    struct tutti_pair packet;
    do {
        packet = tutti_load_pair(at);
    } while (!tutti_packet_is_new(packets, packet) &&
             tutti_keep_waiting(call, &patience, 1U << peer));
    return tutti_packet_data(packet);
}

/* Polls a batch of ranks together, so that their loads share one round trip. */
TUTTI_INLINE void tutti_packet_get_batch(struct tutti_call *call,
                                         const struct tutti_packets *packets, uint32_t first,
                                         uint32_t line, uint64_t own, uint64_t *data)
{
    const struct tutti_world *world = call->world;
    const char *at = (const char *)tutti_packet_at(world, packets, world->rank, 0, first, line);
    uint32_t peers = (uint32_t)(((uint64_t)1 << world->ranks) - 1) & ~(1U << world->rank);
    struct tutti_patience patience = {0, 0};
    uint32_t missing;
    peers >>= first;
    do {
        struct tutti_pair batch[TUTTI_LINE_BATCH];
        TUTTI_UNROLLED for (uint32_t index = 0; index < TUTTI_LINE_BATCH; index++)
        {
            batch[index].low = (uint64_t)packets->flag << 32;
            batch[index].high = batch[index].low;
            if (peers >> index & 1) {
                batch[index] = tutti_load_pair(
                    (const struct tutti_pair *)(at + index * world->packet_lane_bytes));
            }
        }
        missing = 0;
        TUTTI_UNROLLED for (uint32_t index = 0; index < TUTTI_LINE_BATCH; index++)
        {
            missing |= tutti_packet_is_new(packets, batch[index]) ? 0 : 1U << index;
            data[index] = peers >> index & 1 ? tutti_packet_data(batch[index]) : own;
        }
    } while (missing != 0 && tutti_keep_waiting(call, &patience, missing << first));
}

/* The bytes of a line of that owner's piece: 8, fewer at its end, and 0 beyond. */
TUTTI_INLINE uint32_t tutti_line_bytes(const struct tutti_route *route, uint32_t owner,
                                       uint32_t line)
{
    int32_t left = (int32_t)route->piece_bytes;
    if (tutti_route_has_two_hops(route)) {
        int32_t rest = (int32_t)route->output_bytes - (int32_t)owner * left;
        left = rest < left ? rest : left;
    }
    left -= (int32_t)line * TUTTI_LINE_BYTES;
    return left < 0 ? 0 : left < TUTTI_LINE_BYTES ? (uint32_t)left : TUTTI_LINE_BYTES;
}

TUTTI_INLINE const char *tutti_input_line(const struct tutti_work *work, uint32_t owner,
                                          uint32_t line)
{
    return work->input + (owner * (uint32_t)work->route.input_stride + line * TUTTI_LINE_BYTES);
}

TUTTI_INLINE char *tutti_output_line(const struct tutti_work *work, uint32_t sender, uint32_t owner,
                                     uint32_t line)
{
    uint32_t piece = (uint32_t)tutti_output_offset(&work->route, sender, owner);
    return work->output + (piece + line * TUTTI_LINE_BYTES);
}

TUTTI_INLINE uint32_t tutti_item_line(const struct tutti_packets *packets, uint32_t item)
{
    return item & ((1U << packets->shift) - 1);
}

/* The first hop. A one-hop reduction gives a thread a line for all the owners, since that thread
 * overwrites it later. Otherwise a thread has a line for one owner. */
TUTTI_INLINE void tutti_packet_send(struct tutti_call *call, const struct tutti_packets *packets)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    bool reduces = work->op != TUTTI_NO_OP;
    bool to_all = reduces && route->input_stride == 0;
    uint32_t turns = to_all    ? 1
                     : reduces ? tutti_span_peers(world, route->owners)
                               : route->owners.count;
    uint32_t me = tutti_span_index(world, route->senders, world->rank);
    TUTTI_ROLLED for (uint32_t item = packets->worker; item < turns << packets->shift;
                      item += packets->workers)
    {
        uint32_t owner = tutti_span_turn(world, route->owners, item >> packets->shift);
        uint32_t line = tutti_item_line(packets, item);
        uint32_t bytes = tutti_line_bytes(route, owner, line);
        if (bytes == 0) {
            continue;
        }
        uint64_t data = tutti_load_line(tutti_input_line(work, owner, line), bytes);
        uint32_t peer = tutti_span_member(world, route->owners, owner);
        if (to_all) {
            tutti_packet_put_all(call, packets, route->owners, 0, line, data);
        } else if (peer != world->rank) {
            tutti_packet_put(call, packets, peer, 0, line, data);
        }
        char *kept = tutti_output_line(work, me, owner, line);
        if (tutti_sender_keeps(world, work, owner) && kept != tutti_input_line(work, owner, line)) {
            tutti_store_line(kept, data, bytes);
        }
    }
}

TUTTI_INLINE uint64_t tutti_packet_reduce_line(struct tutti_call *call,
                                               const struct tutti_packets *packets, uint32_t line,
                                               uint64_t own)
{
    struct tutti_partial partial = {{0}};
    uint64_t result = 0;
    TUTTI_ROLLED for (uint32_t first = 0; first < call->world->ranks; first += TUTTI_LINE_BATCH)
    {
        uint64_t data[TUTTI_LINE_BATCH];
        tutti_packet_get_batch(call, packets, first, line, own, data);
        result = tutti_fold_lines(&partial, data, first, tutti_reduction_of(call));
    }
    return result;
}

/* An owner makes one piece of all that it gets, and keeps it or passes it on. */
TUTTI_INLINE void tutti_packet_combine(struct tutti_call *call, const struct tutti_packets *packets)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    uint32_t me = tutti_span_index(world, route->owners, world->rank);
    bool keeps = !tutti_route_has_two_hops(route) || tutti_span_has_me(world, route->receivers);
    TUTTI_ROLLED for (uint32_t line = packets->worker; call->ok; line += packets->workers)
    {
        uint32_t bytes = tutti_line_bytes(route, me, line);
        if (bytes == 0) {
            break;
        }
        uint64_t data;
        if (work->op == TUTTI_NO_OP) {
            data = tutti_packet_get(call, packets, route->senders.first, 0, line);
        } else {
            uint64_t own = tutti_load_line(tutti_input_line(work, me, line), bytes);
            data = tutti_packet_reduce_line(call, packets, line, own);
        }
        tutti_packet_put_all(call, packets, route->receivers, 1, line, data);
        if (keeps) {
            tutti_store_line(tutti_output_line(work, 0, me, line), data, bytes);
        }
    }
}

/* Lays the pieces that the span's ranks sent in that hop side by side in the output. */
TUTTI_INLINE void tutti_packet_collect(struct tutti_call *call, const struct tutti_packets *packets,
                                       struct tutti_span span, uint32_t hop)
{
    const struct tutti_world *world = call->world;
    uint32_t items = tutti_span_peers(world, span) << packets->shift;
    TUTTI_ROLLED for (uint32_t item = packets->worker; item < items && call->ok;
                      item += packets->workers)
    {
        uint32_t index = tutti_span_turn(world, span, item >> packets->shift);
        uint32_t line = tutti_item_line(packets, item);
        uint32_t bytes = tutti_line_bytes(&call->work->route, index, line);
        if (bytes > 0) {
            uint32_t peer = tutti_span_member(world, span, index);
            uint64_t data = tutti_packet_get(call, packets, peer, hop, line);
            tutti_store_line(tutti_output_line(call->work, index, index, line), data, bytes);
        }
    }
}

/* Clears the half of the packet region that the previous call used, so that no word in it can match
 * a flag that comes round again. No peer writes there until it has this call's signature. */
TUTTI_COLD void tutti_packet_scrub(const struct tutti_world *world, uint64_t packets)
{
    struct tutti_pair zero = {0, 0};
    char *half = tutti_heap_base(world, world->rank) + tutti_packet_buffer(world, packets - 1);
    TUTTI_FOR_THREADS(index, 2 * world->ranks * (world->packet_lane_bytes / sizeof zero)) {
        tutti_store_pair((struct tutti_pair *)half + index, zero);
    }
    tutti_fence();
}

TUTTI_INLINE struct tutti_packets tutti_packets_of(const struct tutti_call *call)
{
    const struct tutti_world *world = call->world;
    uint32_t idle = tutti_ushers() * TUTTI_LANES;
    uint32_t lines = ((uint32_t)call->work->route.piece_bytes + 7) / TUTTI_LINE_BYTES;
    struct tutti_packets packets;
    packets.flag = ((uint32_t)call->now.packets & world->flag_mask) + world->flag_mask + 1;
    packets.buffer = tutti_packet_buffer(world, call->now.packets);
    packets.workers = (tutti_threads() - idle) * call->work->blocks;
    packets.worker = (tutti_threads() - idle) * tutti_block() + tutti_thread() - idle;
    packets.shift = tutti_log2_ceiling(lines);
    return packets;
}

TUTTI_INLINE void tutti_packet_run(struct tutti_call *call)
{
    const struct tutti_world *world = call->world;
    const struct tutti_work *work = call->work;
    const struct tutti_route *route = &work->route;
    struct tutti_packets packets = tutti_packets_of(call);
    bool two_hops = tutti_route_has_two_hops(route);
    bool owns = tutti_span_has_me(world, route->owners);
    bool combines = owns && (two_hops || work->op != TUTTI_NO_OP);

    if (tutti_is_worker() && tutti_span_has_me(world, route->senders)) {
        tutti_packet_send(call, &packets);
    }
    if (tutti_block() == 0 && (call->now.packets & world->flag_mask) < 2) {
        tutti_packet_scrub(world, call->now.packets);
        call->ok = tutti_block_all(call->ok);
    }
    if (tutti_is_usher() && call->ok) {
        if (tutti_block() == 0) {
            tutti_send_signature(call);
        }
        tutti_tally(call, TUTTI_PACKET);
        tutti_check_signatures(call);
    }
    if (work->op == TUTTI_SCALED_SUM) {
        call->ok = tutti_block_all(call->ok);
    }
    if (tutti_is_worker() && combines) {
        tutti_packet_combine(call, &packets);
    }
    if (tutti_is_worker() &&
        (two_hops ? tutti_span_has_me(world, route->receivers) : owns && !combines)) {
        tutti_packet_collect(call, &packets, two_hops ? route->owners : route->senders, two_hops);
    }
}
