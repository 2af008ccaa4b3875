#include "runtime/across/program.h"

#include "base/system.h"
#include "kernels/route.h"
#include "runtime/plan.h"

enum {
    KIB = 1024,
    COURIER_BYTES = 64 * KIB, /* the least part of a segment that is worth another thread */
    SHARE_BYTES = 16 * KIB,   /* and another block */
    LEAST_ROUNDS = 4,         /* of a piece that is worth a pipeline */
    LONG_RING_SLOTS = 2 * TUTTI_LAG_LIMIT,
    ROOMY_SEGMENT_BYTES = 256 * KIB,
};

static uint64_t aligned_down(uint64_t bytes)
{
    return bytes & (bytes >= 512 ? -(uint64_t)512 : -(uint64_t)TUTTI_VECTOR_BYTES);
}

/* The most that one ring can take. */
static uint64_t ring_room(const struct tutti_scribe *scribe, struct tutti_needs needs)
{
    uint64_t rings = (uint64_t)scribe->atlas->largest * needs.heap_rings;
    return tutti_min(scribe->depot_bytes / needs.depot_rings,
                     tutti_plan_least_staging(scribe->world) / rings);
}

/* A step ends with its slowest courier. A long lag lets the others run ahead of one that stalls,
 * but it halves the segments, so it is for large pieces with roomy rings. */
static uint32_t lag_for(const struct tutti_scribe *scribe, uint64_t piece_bytes, uint64_t room)
{
    uint64_t segment = tutti_min(room / LONG_RING_SLOTS, scribe->segment_limit);
    if (tutti_round_up(piece_bytes + (piece_bytes == 0), 128) <=
        tutti_min(room, scribe->segment_limit / 2)) {
        return 1;
    }
    bool is_roomy = segment >= tutti_min(ROOMY_SEGMENT_BYTES, scribe->segment_limit);
    return is_roomy && piece_bytes > LEAST_ROUNDS * segment ? TUTTI_LAG_LIMIT : 2;
}

/* Returns 0 if nothing fits. */
static uint64_t segment_for(const struct tutti_scribe *scribe, uint64_t piece_bytes, uint64_t room,
                            uint64_t lag)
{
    uint64_t whole = tutti_round_up(piece_bytes + (piece_bytes == 0), 128);
    return lag == 1 ? whole
                    : aligned_down(tutti_min(tutti_min(room / (2 * lag), scribe->segment_limit),
                                             tutti_round_up(whole / LEAST_ROUNDS, 512)));
}

static uint32_t parts_of(uint64_t segment, uint64_t least, uint32_t most)
{
    return segment < least ? 1 : (uint32_t)tutti_min(segment / least, most);
}

tutti_status tutti_scribe_begin(struct tutti_scribe *scribe, struct tutti_work work,
                                struct tutti_needs needs, struct tutti_error *error)
{
    uint64_t room = ring_room(scribe, needs);
    uint32_t lag = lag_for(scribe, needs.piece_bytes, room);
    uint64_t segment = segment_for(scribe, needs.piece_bytes, room, lag);
    uint64_t rounds = segment > 0 ? tutti_divide_up(needs.piece_bytes, segment) : UINT64_MAX;
    /* The kernel numbers the steps of all blocks in 32 bits. */
    if (rounds > INT32_MAX / parts_of(segment, SHARE_BYTES, TUTTI_BLOCK_LIMIT)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "the call needs more room among %d ranks on %d nodes: raise "
                          "TUTTI_DEPOT_BYTES and TUTTI_HEAP_BYTES",
                          scribe->atlas->ranks, scribe->atlas->nodes);
    }
    work.rounds = rounds > 0 ? (uint32_t)rounds : 1;
    work.lag = work.rounds > 1 ? lag : 1;
    work.blocks = (uint8_t)parts_of(segment, SHARE_BYTES, work.blocks);
    work.chunk_bytes = (uint32_t)tutti_round_up(tutti_divide_up(segment, work.blocks), 128);
    scribe->relay = (struct tutti_relay){
        work,
        .ranks = (uint32_t)scribe->atlas->ranks,
        .order = {.couriers = parts_of(segment, COURIER_BYTES, scribe->couriers),
                  .segment_bytes = (uint32_t)segment,
                  .first_step = UINT32_MAX,
                  .rounds = work.rounds,
                  .lag = work.lag},
    };
    scribe->idle_stages = 0;
    scribe->stages = 2;
    scribe->heap_rings = needs.heap_rings;
    scribe->ring_bytes = (uint32_t)(segment * tutti_min(work.rounds, 2 * (uint64_t)work.lag));
    scribe->depot_used = 0;
    memset(scribe->given, 0, sizeof scribe->given);
    memset(scribe->taken, 0, sizeof scribe->taken);
    tutti_words_clear(&scribe->ports);
    tutti_words_clear(&scribe->hauls);
    tutti_words_clear(&scribe->places);
    return TUTTI_OK;
}

static void note_stage(struct tutti_scribe *scribe, uint32_t stage)
{
    stage -= scribe->idle_stages;
    scribe->stages = stage >= scribe->stages ? stage + 1 : scribe->stages;
}

static uint32_t first_step_of(const struct tutti_scribe *scribe, uint32_t stage)
{
    return (stage - scribe->idle_stages) * scribe->relay.work.lag;
}

/* `stage` is the giver's. */
static void add_port(struct tutti_scribe *scribe, struct tutti_port port, uint32_t stage)
{
    struct tutti_order *order = &scribe->relay.order;
    uint32_t first = first_step_of(scribe, stage);
    port.first = first;
    order->ports++;
    order->first_step = first < order->first_step ? first : order->first_step;
    order->end_step =
        first + order->rounds > order->end_step ? first + order->rounds : order->end_step;
    note_stage(scribe, stage + 1);
    tutti_words_add(&scribe->ports, &port, sizeof port);
}

static uint32_t new_depot_ring(struct tutti_scribe *scribe)
{
    scribe->depot_used += scribe->ring_bytes;
    return scribe->depot_used - scribe->ring_bytes;
}

static uint64_t depot_place(const struct tutti_scribe *scribe, uint32_t offset)
{
    return ((uintptr_t)scribe->world->depot + offset) | TUTTI_PLACE_RING;
}

static uint64_t heap_place(const struct tutti_scribe *scribe, uint32_t holder, uint32_t giver,
                           uint32_t number)
{
    const struct tutti_world *world = scribe->world;
    uint64_t ring = (uint64_t)giver * scribe->heap_rings + number;
    return ((uintptr_t)world->heaps + (uint64_t)holder * world->heap_bytes + world->staging_offset +
            ring * scribe->ring_bytes) |
           TUTTI_PLACE_RING | TUTTI_PLACE_HEAP;
}

void tutti_read_input(const struct tutti_scribe *scribe, struct tutti_draft *draft, uint64_t offset)
{
    draft->sources[draft->haul.sources++] = (uintptr_t)scribe->relay.work.input + offset;
}

void tutti_take(struct tutti_scribe *scribe, struct tutti_draft *draft, int giver)
{
    struct tutti_seat seat = scribe->atlas->seats[giver];
    uint64_t *source = &draft->sources[draft->haul.sources++];
    if (seat.node == scribe->atlas->seats[scribe->rank].node) {
        *source = heap_place(scribe, scribe->world->rank, (uint32_t)seat.index,
                             scribe->taken[seat.index]++);
        return;
    }
    struct tutti_port port = {draft->haul.bytes, .offset = new_depot_ring(scribe),
                              .peer = (uint32_t)giver};
    *source = depot_place(scribe, port.offset);
    add_port(scribe, port, draft->haul.stage - 1);
}

void tutti_write_output(const struct tutti_scribe *scribe, struct tutti_draft *draft,
                        uint64_t offset)
{
    uint64_t target = (uintptr_t)scribe->relay.work.output + offset;
    if (draft->haul.op != TUTTI_NO_OP || draft->sources[0] != target) {
        draft->targets[draft->haul.targets++] = target;
    }
}

void tutti_give(struct tutti_scribe *scribe, struct tutti_draft *draft, int taker)
{
    struct tutti_seat seat = scribe->atlas->seats[taker];
    if (seat.node == scribe->atlas->seats[scribe->rank].node) {
        draft->targets[draft->haul.targets++] = heap_place(
            scribe, (uint32_t)seat.index, scribe->world->rank, scribe->given[seat.index]++);
        return;
    }
    if (draft->outbox == 0) {
        draft->outbox = 1 + new_depot_ring(scribe);
        draft->targets[draft->haul.targets++] = depot_place(scribe, draft->outbox - 1);
    }
    add_port(scribe,
             (struct tutti_port){draft->haul.bytes, .offset = draft->outbox - 1,
                                 .peer = (uint32_t)taker, .is_send = 1},
             draft->haul.stage);
}

void tutti_draft_end(struct tutti_scribe *scribe, struct tutti_draft *draft)
{
    struct tutti_haul haul = draft->haul;
    if (haul.targets == 0 || haul.bytes == 0) {
        return;
    }
    /* Reducing one source is a copy, but for the type whose infinities saturate when it is rounded.
     */
    if (haul.sources == 1 && (haul.op < TUTTI_AVERAGE || haul.op == TUTTI_SUM_OF_AVERAGES) &&
        scribe->relay.work.type != TUTTI_FLOAT8_E5M2) {
        haul.op = TUTTI_NO_OP;
    }
    note_stage(scribe, haul.stage);
    haul.stage -= scribe->idle_stages;
    haul.first_place = (uint32_t)scribe->places.count;
    scribe->relay.hauls++;
    tutti_words_add(&scribe->hauls, &haul, sizeof haul);
    tutti_words_add(&scribe->places, draft->sources, haul.sources * sizeof(uint64_t));
    tutti_words_add(&scribe->places, draft->targets, haul.targets * sizeof(uint64_t));
}

void tutti_vouch(struct tutti_scribe *scribe, int peer, bool sends, uint32_t stage)
{
    const struct tutti_port *ports = (const struct tutti_port *)scribe->ports.at;
    for (size_t index = 0; index < scribe->ports.count / TUTTI_WORDS(*ports); index++) {
        if (ports[index].peer == (uint32_t)peer && ports[index].is_send == sends &&
            ports[index].first == first_step_of(scribe, stage)) {
            return;
        }
    }
    add_port(scribe, (struct tutti_port){.peer = (uint32_t)peer, .is_send = sends}, stage);
}

/* Neighbours must take the same number of steps. A rank with none takes no more than it needs. */
void tutti_scribe_end(struct tutti_scribe *scribe, uint32_t stages, struct tutti_words *items)
{
    struct tutti_relay *relay = &scribe->relay;
    stages = scribe->world->ranks > 1 ? stages - scribe->idle_stages : scribe->stages;
    relay->steps = relay->work.rounds + (stages - 1) * relay->work.lag;
    relay->program_words = (uint32_t)(scribe->hauls.count + scribe->places.count);
    if (relay->order.ports == 0) {
        relay->order.couriers = 0;
        relay->order.first_step = 0;
    }
    tutti_words_add(items, relay, sizeof *relay);
    tutti_words_append(items, &scribe->ports);
    tutti_words_append(items, &scribe->hauls);
    tutti_words_append(items, &scribe->places);
}

void tutti_scribe_release(struct tutti_scribe *scribe)
{
    tutti_words_release(&scribe->ports);
    tutti_words_release(&scribe->hauls);
    tutti_words_release(&scribe->places);
}
