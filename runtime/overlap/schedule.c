#include "runtime/overlap/schedule.h"

#include "base/system.h"
#include "kernels/route.h"
#include "runtime/comm.h"
#include "runtime/engine.h"
#include "runtime/signature.h"

enum {
    OUTBOX_CHUNK_BYTES = 8 << 20,
    TILE_ROWS = 128,          /* a GEMM wastes the rest of a tile */
    SUM_BLOCK_BYTES = 1 << 15 /* the least that is worth one more block */
};

/* One chunk that this rank sends, and its counterpart that it receives. */
struct leg {
    uint32_t receiver;
    uint32_t sender;
    uint32_t chunk; /* among those between the two */
    size_t first_row;
    size_t rows;
};

static const struct tutti_world *world_of(const struct tutti_overlap *overlap)
{
    return overlap->queue->world;
}

static bool gathers(const struct tutti_overlap *overlap)
{
    return overlap->schedule.request.kind == TUTTI_OVERLAP_ALL_GATHER;
}

static bool has_outboxes(const struct tutti_overlap *overlap)
{
    return overlap->outboxes.reached != NULL;
}

static struct tutti_quay *quay_of(const struct tutti_overlap *overlap, uint32_t rank)
{
    return (struct tutti_quay *)overlap->quays.reached + rank;
}

static uint32_t count_legs(const struct tutti_overlap *overlap)
{
    return (world_of(overlap)->ranks - 1) * overlap->schedule.rank_chunks;
}

static struct leg leg_of(const struct tutti_overlap *overlap, uint32_t number)
{
    const struct tutti_world *world = world_of(overlap);
    const struct tutti_schedule *schedule = &overlap->schedule;
    uint32_t turn = 1 + number / schedule->rank_chunks;
    uint32_t chunk = number % schedule->rank_chunks;
    size_t first_row = chunk * schedule->chunk_rows;
    return (struct leg){(world->rank + world->ranks - turn) % world->ranks,
                        (world->rank + turn) % world->ranks, chunk, first_row,
                        tutti_clip(schedule->rows, first_row, schedule->chunk_rows)};
}

/* Where the leg's rows lie among that rank's, in a buffer that has rows for all ranks. */
static size_t offset_of(const struct tutti_overlap *overlap, struct leg leg, uint32_t rank)
{
    return (rank * overlap->schedule.rows + leg.first_row) * overlap->schedule.row_bytes;
}

/* The last chunk fills the gate, so that ranks that disagree on their number do not hang. */
static uint32_t mark_of(const struct tutti_overlap *overlap, struct leg leg)
{
    return leg.chunk + 1 == overlap->schedule.rank_chunks ? TUTTI_CHUNK_LIMIT - 1 : leg.chunk;
}

/* An all-gather has the same rows for all, so they go into the outbox once. */
static tutti_status send_leg(struct tutti_overlap *overlap, uint32_t number,
                             struct tutti_error *error)
{
    const struct tutti_device *device = overlap->queue->device;
    const struct tutti_schedule *schedule = &overlap->schedule;
    uint32_t me = world_of(overlap)->rank;
    struct leg leg = leg_of(overlap, number);
    size_t from = offset_of(overlap, leg, gathers(overlap) ? 0 : leg.receiver);
    char *to = has_outboxes(overlap) ? tutti_commons_part(&overlap->outboxes, me) + from
                                     : tutti_commons_part(&overlap->landings, leg.receiver) +
                                           offset_of(overlap, leg, me);
    bool is_there = has_outboxes(overlap) && gathers(overlap) && number >= schedule->rank_chunks;
    TUTTI_TRY(tutti_engine_copy(device, to, schedule->request.input.start + from,
                                is_there ? 0 : leg.rows * schedule->row_bytes, overlap->outbound,
                                error));
    TUTTI_TRY(tutti_engine_signal(device, &quay_of(overlap, leg.receiver)->gates[me],
                                  (const uint32_t *)overlap->marks->memory + mark_of(overlap, leg),
                                  overlap->outbound, error));
    return schedule->is_captured
               ? TUTTI_CUDA(error, cuEventRecord, overlap->sent[number], overlap->outbound)
               : TUTTI_OK;
}

/* A graph may run its branches in any order, so there the wait is tied to this rank's own leg. */
static tutti_status receive_leg(struct tutti_overlap *overlap, uint32_t number,
                                struct tutti_error *error)
{
    const struct tutti_device *device = overlap->queue->device;
    const struct tutti_schedule *schedule = &overlap->schedule;
    uint32_t me = world_of(overlap)->rank;
    struct leg leg = leg_of(overlap, number);
    CUstream stream = has_outboxes(overlap) ? overlap->inbound : schedule->request.stream;
    struct tutti_word_step wait = {
        &quay_of(overlap, me)->gates[leg.sender],
        (uint64_t)1 << mark_of(overlap, leg) | TUTTI_GATE_FORCED_BY_RECEIVER, true};
    if (schedule->is_captured) {
        TUTTI_TRY_CUDA(error, cuStreamWaitEvent, stream, overlap->sent[number], 0);
    }
    TUTTI_TRY(tutti_engine_step(device, &wait, 1, stream, error));
    if (!has_outboxes(overlap)) {
        return TUTTI_OK;
    }
    const char *from = tutti_commons_part(&overlap->outboxes, leg.sender) +
                       offset_of(overlap, leg, gathers(overlap) ? 0 : me);
    TUTTI_TRY(tutti_engine_copy(device, overlap->landing + offset_of(overlap, leg, leg.sender),
                                from, leg.rows * schedule->row_bytes, stream, error));
    return tutti_engine_join(device, schedule->request.stream, stream, overlap->junction, error);
}

static void cut_rows(struct tutti_overlap *overlap)
{
    struct tutti_schedule *schedule = &overlap->schedule;
    const tutti_comm *comm = schedule->request.comm;
    uint64_t bytes = tutti_request_bytes(&schedule->request);
    int64_t setting = comm->settings.of[TUTTI_SET_CHUNK_BYTES];
    uint64_t most = setting != TUTTI_UNSET  ? (uint64_t)setting
                    : has_outboxes(overlap) ? OUTBOX_CHUNK_BYTES
                                            : TUTTI_BYTES_LIMIT;
    uint64_t chunks = tutti_min(tutti_divide_up(bytes, most),
                                TUTTI_CHUNK_LIMIT / (comm->ranks > 1 ? comm->ranks - 1 : 1));
    schedule->rows = (size_t)schedule->request.rows;
    schedule->row_bytes = bytes / schedule->rows;
    schedule->chunk_rows = tutti_round_up(tutti_divide_up(schedule->rows, chunks), TILE_ROWS);
    schedule->rank_chunks = (uint32_t)tutti_divide_up(schedule->rows, schedule->chunk_rows);
}

/* The peers read the signature when they end, so it too waits until they have ended the last one.
 */
static tutti_status await_room(const struct tutti_device *device, const struct tutti_launch *launch,
                               struct tutti_error *error)
{
    const struct tutti_overlap *overlap = launch->argument;
    const struct tutti_world *world = world_of(overlap);
    struct tutti_quay *own = quay_of(overlap, world->rank);
    struct tutti_pair signature =
        tutti_signature_of(&overlap->schedule.request, &(struct tutti_work){0});
    struct tutti_word_step steps[TUTTI_WORD_STEP_LIMIT] = {{&own->resting, 0, false}};
    uint32_t count = 1;
    for (uint32_t peer = 0; peer < world->ranks; peer++) {
        if (peer != world->rank) {
            steps[count++] =
                (struct tutti_word_step){&quay_of(overlap, peer)->gates[world->rank],
                                         TUTTI_GATE_FREE | TUTTI_GATE_FORCED_BY_SENDER, true};
        }
    }
    steps[count++] = (struct tutti_word_step){&own->signature.low, signature.low, false};
    steps[count++] = (struct tutti_word_step){&own->signature.high, signature.high, false};
    return tutti_engine_step(device, steps, count, launch->stream, error);
}

/* Lets a side stream start on what is on the caller's now. */
static tutti_status fork_to(const struct tutti_overlap *overlap, CUstream side,
                            struct tutti_error *error)
{
    return tutti_engine_join(overlap->queue->device, side, overlap->schedule.request.stream,
                             overlap->junction, error);
}

tutti_status tutti_schedule_begin(struct tutti_overlap *overlap,
                                  const struct tutti_request *request, struct tutti_error *error)
{
    struct tutti_launch opening = {
        .argument = overlap, .stream = request->stream, .instead = await_room};
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (tutti_device_is_gpu(overlap->queue->device)) {
        TUTTI_TRY_CUDA(error, cuStreamGetCaptureInfo, request->stream, &capture, NULL, NULL, NULL,
                       NULL, NULL);
    }
    overlap->schedule =
        (struct tutti_schedule){*request, .is_captured = capture != CU_STREAM_CAPTURE_STATUS_NONE};
    cut_rows(overlap);
    tutti_queue_note_use(overlap->queue, &overlap->usage);
    TUTTI_TRY(tutti_queue_launch(overlap->queue, &opening, error));
    if (has_outboxes(overlap) && count_legs(overlap) > 0) {
        TUTTI_TRY(fork_to(overlap, overlap->inbound, error));
    }
    for (uint32_t number = 0; gathers(overlap) && number < count_legs(overlap); number++) {
        TUTTI_TRY(number == 0 ? fork_to(overlap, overlap->outbound, error) : TUTTI_OK);
        TUTTI_TRY(send_leg(overlap, number, error));
    }
    return TUTTI_OK;
}

static tutti_status next_gathered(struct tutti_overlap *overlap, uint32_t turn, tutti_chunk *chunk,
                                  struct tutti_error *error)
{
    const struct tutti_schedule *schedule = &overlap->schedule;
    if (turn == 0) {
        *chunk = (tutti_chunk){world_of(overlap)->rank * schedule->rows, schedule->rows,
                               schedule->request.input.start};
    } else if (turn <= count_legs(overlap)) {
        struct leg leg = leg_of(overlap, turn - 1);
        TUTTI_TRY(receive_leg(overlap, turn - 1, error));
        *chunk = (tutti_chunk){leg.sender * schedule->rows + leg.first_row, leg.rows,
                               overlap->landing + offset_of(overlap, leg, leg.sender)};
    }
    return TUTTI_OK;
}

static tutti_status next_scattered(struct tutti_overlap *overlap, uint32_t turn, tutti_chunk *chunk,
                                   struct tutti_error *error)
{
    const struct tutti_schedule *schedule = &overlap->schedule;
    if (turn > count_legs(overlap)) {
        return TUTTI_OK;
    }
    if (turn > 0) {
        TUTTI_TRY(fork_to(overlap, overlap->outbound, error));
        TUTTI_TRY(send_leg(overlap, turn - 1, error));
    }
    struct leg leg = turn < count_legs(overlap)
                         ? leg_of(overlap, turn)
                         : (struct leg){world_of(overlap)->rank, .rows = schedule->rows};
    *chunk = (tutti_chunk){leg.receiver * schedule->rows + leg.first_row, leg.rows,
                           schedule->request.input.start + offset_of(overlap, leg, leg.receiver)};
    return TUTTI_OK;
}

tutti_status tutti_schedule_next(struct tutti_overlap *overlap, tutti_chunk *chunk,
                                 struct tutti_error *error)
{
    uint32_t turn = overlap->schedule.turn;
    overlap->schedule.turn += turn <= count_legs(overlap);
    *chunk = (tutti_chunk){0, 0, NULL};
    return gathers(overlap) ? next_gathered(overlap, turn, chunk, error)
                            : next_scattered(overlap, turn, chunk, error);
}

/* The computation has stopped for this, so it may take the whole GPU. */
static tutti_status sum_rows(struct tutti_overlap *overlap, struct tutti_error *error)
{
    const struct tutti_world *world = world_of(overlap);
    const struct tutti_request *request = &overlap->schedule.request;
    struct tutti_sweep sweep = {
        .target = request->output.start, request->output.bytes, world->ranks, request->type};
    uint64_t blocks = tutti_min(tutti_divide_up(request->input.bytes, SUM_BLOCK_BYTES),
                                (uint64_t)overlap->queue->device->processors);
    struct tutti_launch launch = {TUTTI_SWEEP_KERNEL, &sweep, (uint32_t)blocks, TUTTI_BULK_THREADS,
                                  .stream = request->stream};
    for (uint32_t number = 0; number < count_legs(overlap); number++) {
        TUTTI_TRY(receive_leg(overlap, number, error));
    }
    for (uint32_t rank = 0; rank < world->ranks; rank++) {
        sweep.sources[rank] =
            (rank == world->rank ? request->input.start : overlap->landing) + rank * sweep.bytes;
    }
    return tutti_queue_launch(overlap->queue, &launch, error);
}

tutti_status tutti_schedule_end(struct tutti_overlap *overlap, struct tutti_buffer result,
                                struct tutti_error *error)
{
    struct tutti_request *request = &overlap->schedule.request;
    struct tutti_audit audit = {
        quay_of(overlap, 0),
        request->comm->first_sequence,
        {{NULL, request->output.start, request->output.bytes}, {NULL, result.start, result.bytes}}};
    struct tutti_launch launch = {TUTTI_AUDIT_KERNEL, &audit, 1, TUTTI_BULK_THREADS,
                                  .stream = request->stream};
    for (tutti_chunk chunk = {.rows = 1}; chunk.rows > 0;) {
        TUTTI_TRY(tutti_schedule_next(overlap, &chunk, error));
    }
    if (!gathers(overlap)) {
        TUTTI_TRY(sum_rows(overlap, error));
    }
    if (count_legs(overlap) > 0) {
        TUTTI_TRY(tutti_engine_join(overlap->queue->device, request->stream, overlap->outbound,
                                    overlap->junction, error));
    }
    TUTTI_TRY(tutti_queue_launch(overlap->queue, &launch, error));
    request->comm = NULL;
    return TUTTI_OK;
}
