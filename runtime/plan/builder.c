/* Chooses a relay's segment, lag and grid from the room for its rings, and places those rings. */
#include "runtime/plan/builder.h"

#include "base/system.h"
#include "runtime/plan/heap_layout.h"

enum {
    KIB = 1024,
    COURIER_BYTES = 64 * KIB, /* the least part of a segment that is worth another courier */
    SHARE_BYTES = 16 * KIB,   /* the least part of a step that is worth another block */
    LEAST_ROUNDS = 4,         /* of a piece that is worth a pipeline */
    LONG_RING_SLOTS = 2 * TUTTI_LAG_LIMIT,
    ROOMY_SEGMENT_BYTES = 256 * KIB,
};

static uint64_t aligned_down(uint64_t bytes)
{
    return bytes & (bytes >= 512 ? -(uint64_t)512 : -(uint64_t)TUTTI_VECTOR_BYTES);
}

/* The most that one ring can take. */
static uint64_t ring_room(const struct tutti_builder *builder, struct tutti_needs needs)
{
    uint64_t rings = (uint64_t)builder->map->largest * needs.heap_rings;
    return tutti_min(builder->depot_bytes / needs.depot_rings,
                     tutti_plan_least_staging(builder->dev_comm) / rings);
}

/* A step ends with its slowest courier. A long lag lets the others run ahead of one that stalls,
 * but it halves the segments, so it is for large pieces with roomy rings. */
static uint32_t lag_for(const struct tutti_builder *builder, uint64_t piece_bytes, uint64_t room)
{
    uint64_t segment = tutti_min(room / LONG_RING_SLOTS, builder->segment_limit);
    if (tutti_round_up(piece_bytes + (piece_bytes == 0), 128) <=
        tutti_min(room, builder->segment_limit / 2)) {
        return 1;
    }
    bool is_roomy = segment >= tutti_min(ROOMY_SEGMENT_BYTES, builder->segment_limit);
    return is_roomy && piece_bytes > LEAST_ROUNDS * segment ? TUTTI_LAG_LIMIT : 2;
}

/* Returns 0 if nothing fits. */
static uint64_t segment_for(const struct tutti_builder *builder, uint64_t piece_bytes,
                            uint64_t room, uint64_t lag)
{
    uint64_t whole = tutti_round_up(piece_bytes + (piece_bytes == 0), 128);
    return lag == 1 ? whole
                    : aligned_down(tutti_min(tutti_min(room / (2 * lag), builder->segment_limit),
                                             tutti_round_up(whole / LEAST_ROUNDS, 512)));
}

static uint32_t parts_of(uint64_t bytes, uint64_t least, uint32_t most)
{
    return bytes < least ? 1 : (uint32_t)tutti_min(bytes / least, most);
}

/*
 * With many nodes the rings leave a call of several rounds only short segments, but a step moves
 * one of every piece. So its grid follows the whole step, as long as each block gets about a warp
 * tile of each segment. A call of one round is bound by latency, and its grid follows one segment.
 */
static uint32_t blocks_for(struct tutti_needs needs, uint64_t segment, uint32_t most)
{
    uint64_t step = needs.piece_bytes > segment ? segment * needs.pieces : segment;
    return (uint32_t)tutti_min(parts_of(step, SHARE_BYTES, most),
                               tutti_divide_up(segment, TUTTI_WARP_TILE_BYTES));
}

tutti_status tutti_builder_begin(struct tutti_builder *builder, struct tutti_work work,
                                 struct tutti_needs needs, struct tutti_error *error)
{
    uint64_t room = ring_room(builder, needs);
    uint32_t lag = lag_for(builder, needs.piece_bytes, room);
    uint64_t segment = segment_for(builder, needs.piece_bytes, room, lag);
    uint64_t rounds = segment > 0 ? tutti_divide_up(needs.piece_bytes, segment) : 0;
    /* The kernel numbers the steps of all blocks in 32 bits. */
    if (segment == 0 || rounds > INT32_MAX / blocks_for(needs, segment, TUTTI_BLOCK_LIMIT)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "the call needs more room among %d ranks on %d nodes: raise "
                          "TUTTI_DEPOT_BYTES and TUTTI_HEAP_BYTES",
                          builder->map->ranks, builder->map->nodes);
    }
    work.rounds = rounds > 0 ? (uint32_t)rounds : 1;
    work.lag = work.rounds > 1 ? lag : 1;
    work.blocks = (uint8_t)blocks_for(needs, segment, work.blocks);
    work.chunk_bytes = (uint32_t)tutti_round_up(tutti_divide_up(segment, work.blocks), 128);
    builder->relay = (struct tutti_relay){
        .work = work,
        .ranks = (uint32_t)builder->map->ranks,
        .net_op = {.couriers = parts_of(segment, COURIER_BYTES, builder->couriers),
                   .segment_bytes = (uint32_t)segment,
                   .first_step = UINT32_MAX,
                   .rounds = work.rounds,
                   .lag = work.lag},
    };
    builder->idle_stages = 0;
    builder->stages = 2;
    builder->heap_rings = needs.heap_rings;
    builder->ring_bytes = (uint32_t)(segment * tutti_min(work.rounds, 2 * (uint64_t)work.lag));
    builder->depot_used = 0;
    memset(builder->sent, 0, sizeof builder->sent);
    memset(builder->received, 0, sizeof builder->received);
    tutti_words_clear(&builder->transfers);
    tutti_words_clear(&builder->copies);
    tutti_words_clear(&builder->addresses);
    return TUTTI_OK;
}

static void include_stage(struct tutti_builder *builder, uint32_t stage)
{
    stage -= builder->idle_stages;
    builder->stages = stage >= builder->stages ? stage + 1 : builder->stages;
}

static uint32_t first_step_of(const struct tutti_builder *builder, uint32_t stage)
{
    return (stage - builder->idle_stages) * builder->relay.work.lag;
}

/* `stage` is the sender's. */
static void add_transfer(struct tutti_builder *builder, struct tutti_net_transfer transfer,
                         uint32_t stage)
{
    struct tutti_net_op *net_op = &builder->relay.net_op;
    uint32_t first = first_step_of(builder, stage);
    transfer.first = first;
    net_op->transfers++;
    net_op->first_step = first < net_op->first_step ? first : net_op->first_step;
    net_op->end_step =
        first + net_op->rounds > net_op->end_step ? first + net_op->rounds : net_op->end_step;
    include_stage(builder, stage + 1);
    tutti_words_add(&builder->transfers, &transfer, sizeof transfer);
}

static uint32_t new_depot_ring(struct tutti_builder *builder)
{
    builder->depot_used += builder->ring_bytes;
    return builder->depot_used - builder->ring_bytes;
}

static uint64_t depot_address(const struct tutti_builder *builder, uint32_t offset)
{
    return ((uintptr_t)builder->dev_comm->depot + offset) | TUTTI_ADDRESS_IN_RING;
}

/* The ring with that number, of those from `source` in the holder's heap. */
static uint64_t heap_address(const struct tutti_builder *builder, uint32_t holder, uint32_t source,
                             uint32_t number)
{
    const struct tutti_dev_comm *dev_comm = builder->dev_comm;
    uint64_t ring = (uint64_t)source * builder->heap_rings + number;
    return ((uintptr_t)dev_comm->heaps + (uint64_t)holder * dev_comm->heap_bytes +
            dev_comm->staging_offset + ring * builder->ring_bytes) |
           TUTTI_ADDRESS_IN_RING | TUTTI_ADDRESS_IN_HEAP;
}

void tutti_read_input(const struct tutti_builder *builder, struct tutti_pending_copy *pending,
                      uint64_t offset)
{
    pending->sources[pending->copy.sources++] = (uintptr_t)builder->relay.work.input + offset;
}

void tutti_receive_from(struct tutti_builder *builder, struct tutti_pending_copy *pending,
                        int source)
{
    struct tutti_location location = builder->map->locations[source];
    uint64_t *address = &pending->sources[pending->copy.sources++];
    if (location.node == builder->map->locations[builder->rank].node) {
        *address = heap_address(builder, builder->dev_comm->rank, (uint32_t)location.index,
                                builder->received[location.index]++);
        return;
    }
    struct tutti_net_transfer transfer = {
        .bytes = pending->copy.bytes, .offset = new_depot_ring(builder), .peer = (uint32_t)source};
    *address = depot_address(builder, transfer.offset);
    add_transfer(builder, transfer, pending->copy.stage - 1);
}

void tutti_write_output(const struct tutti_builder *builder, struct tutti_pending_copy *pending,
                        uint64_t offset)
{
    uint64_t target = (uintptr_t)builder->relay.work.output + offset;
    if (pending->copy.op != TUTTI_NO_OP || pending->sources[0] != target) {
        pending->targets[pending->copy.targets++] = target;
    }
}

void tutti_send_to(struct tutti_builder *builder, struct tutti_pending_copy *pending,
                   int destination)
{
    struct tutti_location location = builder->map->locations[destination];
    if (location.node == builder->map->locations[builder->rank].node) {
        pending->targets[pending->copy.targets++] =
            heap_address(builder, (uint32_t)location.index, builder->dev_comm->rank,
                         builder->sent[location.index]++);
        return;
    }
    if (pending->send_ring == 0) {
        pending->send_ring = 1 + new_depot_ring(builder);
        pending->targets[pending->copy.targets++] = depot_address(builder, pending->send_ring - 1);
    }
    struct tutti_net_transfer transfer = {.bytes = pending->copy.bytes,
                                          .offset = pending->send_ring - 1,
                                          .peer = (uint32_t)destination,
                                          .is_send = 1};
    add_transfer(builder, transfer, pending->copy.stage);
}

void tutti_pending_end(struct tutti_builder *builder, struct tutti_pending_copy *pending)
{
    struct tutti_reduce_copy copy = pending->copy;
    if (copy.targets == 0 || copy.bytes == 0) {
        return;
    }
    /* Reducing one source is a copy, but for E5M2, whose infinities saturate when it is rounded. */
    if (copy.sources == 1 && (copy.op < TUTTI_AVERAGE || copy.op == TUTTI_SUM_OF_AVERAGES) &&
        builder->relay.work.type != TUTTI_FLOAT8_E5M2) {
        copy.op = TUTTI_NO_OP;
    }
    include_stage(builder, copy.stage);
    copy.stage -= builder->idle_stages;
    copy.first_address = (uint32_t)builder->addresses.count;
    builder->relay.copies++;
    tutti_words_add(&builder->copies, &copy, sizeof copy);
    tutti_words_add(&builder->addresses, pending->sources, copy.sources * sizeof(uint64_t));
    tutti_words_add(&builder->addresses, pending->targets, copy.targets * sizeof(uint64_t));
}

void tutti_add_header(struct tutti_builder *builder, int peer, bool sends, uint32_t stage)
{
    const struct tutti_net_transfer *transfers =
        (const struct tutti_net_transfer *)builder->transfers.at;
    for (size_t index = 0; index < builder->transfers.count / TUTTI_WORDS(*transfers); index++) {
        if (transfers[index].peer == (uint32_t)peer && transfers[index].is_send == sends &&
            transfers[index].first == first_step_of(builder, stage)) {
            return;
        }
    }
    add_transfer(builder, (struct tutti_net_transfer){.peer = (uint32_t)peer, .is_send = sends},
                 stage);
}

/* Neighbours must take the same number of steps. A rank alone on its node may take fewer. */
void tutti_builder_end(struct tutti_builder *builder, uint32_t stages, struct tutti_words *items)
{
    struct tutti_relay *relay = &builder->relay;
    stages = builder->dev_comm->ranks > 1 ? stages - builder->idle_stages : builder->stages;
    relay->work.steps = relay->work.rounds + (stages - 1) * relay->work.lag;
    relay->program_words = (uint32_t)(builder->copies.count + builder->addresses.count);
    if (relay->net_op.transfers == 0) {
        relay->net_op.couriers = 0;
        relay->net_op.first_step = 0;
    }
    tutti_words_add(items, relay, sizeof *relay);
    tutti_words_append(items, &builder->transfers);
    tutti_words_append(items, &builder->copies);
    tutti_words_append(items, &builder->addresses);
}

void tutti_builder_release(struct tutti_builder *builder)
{
    tutti_words_release(&builder->transfers);
    tutti_words_release(&builder->copies);
    tutti_words_release(&builder->addresses);
}
