#include "tests/support/calls.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

enum {
    GUARD = 256,
    POISON = 0xa5,
    BATCH_LIMIT = 512
};

uint64_t random_next(uint64_t *state)
{
    uint64_t mixed = *state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static bool reduces(const struct call *call)
{
    return call->collective <= REDUCE_SCATTER;
}

static bool scatters(enum collective collective)
{
    return collective == REDUCE_SCATTER || collective == SCATTER || collective == ALL_TO_ALL;
}

static bool gathers(enum collective collective)
{
    return collective == ALL_GATHER || collective == GATHER || collective == ALL_TO_ALL;
}

size_t count_for(enum collective collective, tutti_type type, int ranks, size_t bytes)
{
    return bytes / type_bytes(type) / (scatters(collective) || gathers(collective) ? ranks : 1);
}

struct call call_at_random(uint64_t *state, int ranks, size_t most_bytes)
{
    struct call call = {.seed = random_next(state)};
    uint64_t flags = random_next(state);
    call.collective = random_next(state) % COLLECTIVES;
    call.type = random_next(state) % TUTTI_TYPES;
    call.op = flags & 1 ? TUTTI_SUM : (int)(random_next(state) % OPERATORS);
    call.root = (int)(random_next(state) % (uint64_t)ranks);
    call.in_place = flags & 2;
    call.misaligned = (flags & 12) == 0;
    call.shifted = (flags & 12) == 4;
    call.values = flags & 48 ? TAME_VALUES : ANY_BITS;
    double bytes = pow((double)most_bytes, (double)(random_next(state) % 1001) / 1000);
    call.count = count_for(call.collective, call.type, ranks, (size_t)bytes);
    return call;
}

/* One call as one rank sees it. */
struct scene {
    const struct call *call;
    int rank;
    int ranks;
    bool exact;      /* a switch may sum it in any order */
    size_t piece;    /* bytes */
    size_t sizes[2]; /* of the input and the output; 0 where this rank has none */
    size_t span;     /* the larger of the two on any rank */
    int sides[2];    /* which half of the arena each lies in */
    size_t at[2];
    size_t scalar_at; /* in the first half */
    const char *nodes;
};

/* A prime, so that no misplaced chunk can pass for the right one. */
static size_t period_of(const struct call *call)
{
    return call->values == EVERY_PATTERN ? 65537 : 1031;
}

static uint64_t element_of(const struct scene *scene, int rank, size_t index)
{
    const struct call *call = scene->call;
    uint64_t state = call->seed + ((uint64_t)rank << 40) + index * 0x10001;
    uint64_t bits = random_next(&state);
    if (scene->exact) {
        return reference_encode(call->type, (double)(bits % 15) - 7);
    }
    if (call->values == EVERY_PATTERN) {
        return (index * (2 * rank + 1) + (size_t)rank * 0x3c01) % 65536;
    }
    if (call->values == TAME_VALUES && type_is_float(call->type) && reduces(call)) {
        return reference_encode(call->type, ldexp((double)(int64_t)bits, -61));
    }
    return bits >> (64 - 8 * type_bytes(call->type));
}

static uint64_t scalar_of(const struct scene *scene, int rank)
{
    return element_of(scene, rank, 1 << 20);
}

/* Writes elements from `first` on: a rank's input or, for rank -1, the reduction of all. */
static void write_elements(const struct scene *scene, int rank, size_t first, char *to,
                           size_t bytes)
{
    const struct call *call = scene->call;
    size_t size = type_bytes(call->type);
    size_t period = period_of(call);
    uint64_t elements[JOB_RANK_LIMIT];
    uint64_t scalars[JOB_RANK_LIMIT];
    size_t done = 0;
    for (int other = 0; other < scene->ranks; other++) {
        scalars[other] = scalar_of(scene, other);
    }
    for (; done < bytes && done < period * size; done += size) {
        size_t index = (first + done / size) % period;
        for (int other = 0; other < scene->ranks && rank < 0; other++) {
            elements[other] = element_of(scene, other, index);
        }
        uint64_t bits = rank >= 0 ? element_of(scene, rank, index)
                                  : reference_reduce(call->type, call->op, elements, scalars,
                                                     scene->ranks, scene->nodes);
        memcpy(to + done, &bits, size);
    }
    for (; done < bytes; done *= 2) {
        memcpy(to + done, to, bytes - done < done ? bytes - done : done);
    }
}

static void write_expected(const struct scene *scene, char *output)
{
    const struct call *call = scene->call;
    size_t first = scatters(call->collective) ? scene->rank * call->count : 0;
    for (size_t at = 0; at < scene->sizes[1]; at += scene->piece) {
        int sender = gathers(call->collective) ? (int)(at / scene->piece) : call->root;
        write_elements(scene, reduces(call) ? -1 : sender, first, output + at, scene->piece);
    }
}

static struct scene scene_of(const struct rank *rank, tutti_comm *comm, const struct call *call)
{
    enum collective collective = call->collective;
    struct scene scene = {call, (int)comm_property(comm, TUTTI_RANK),
                          .ranks = (int)comm_property(comm, TUTTI_RANKS), .sides = {0, 1},
                          .nodes = rank->nodes};
    bool is_root = scene.rank == call->root;
    scene.exact = reduces(call) && type_is_float(call->type) &&
                  comm_property(comm, TUTTI_MULTICAST) &&
                  (call->op == TUTTI_SUM || call->op == TUTTI_AVERAGE) &&
                  getenv("TUTTI_DETERMINISTIC") == NULL;
    scene.piece = collective == BARRIER ? 0 : call->count * type_bytes(call->type);
    scene.span = scene.piece * (scatters(collective) || gathers(collective) ? scene.ranks : 1);
    if (is_root || (collective != BROADCAST && collective != SCATTER)) {
        scene.sizes[0] = scatters(collective) ? scene.span : scene.piece;
    }
    if (is_root || (collective != REDUCE && collective != GATHER)) {
        scene.sizes[1] = gathers(collective) ? scene.span : scene.piece;
    }
    return scene;
}

static size_t room_for(const struct scene *scene)
{
    return tutti_round_up(scene->span + 2 * GUARD, GUARD);
}

static void place(struct scene *scene, size_t start)
{
    const struct call *call = scene->call;
    uint64_t state = call->seed + (call->misaligned ? (uint64_t)scene->rank : 0);
    for (int side = 0; side < 2; side++) {
        size_t shift = call->misaligned || call->shifted ? random_next(&state) % 16 : 0;
        scene->at[side] = start + GUARD + shift * type_bytes(call->type);
    }
    if (call->in_place) {
        size_t own = scene->rank * scene->piece;
        bool both = call->collective == ALL_TO_ALL;
        scene->sides[0] = 1;
        scene->at[0] = scene->at[1] + (gathers(call->collective) && !both ? own : 0);
        scene->at[1] += scatters(call->collective) && !both ? own : 0;
    }
    scene->scalar_at = start;
}

tutti_status call_issue(tutti_comm *comm, const struct call *call, const void *input, void *output,
                        tutti_op op, tutti_stream stream)
{
    switch (call->collective) {
    case ALL_REDUCE:
        return tutti_all_reduce(comm, input, output, call->count, call->type, op, stream);
    case REDUCE:
        return tutti_reduce(comm, input, output, call->count, call->type, op, call->root, stream);
    case REDUCE_SCATTER:
        return tutti_reduce_scatter(comm, input, output, call->count, call->type, op, stream);
    case BROADCAST:
        return tutti_broadcast(comm, input, output, call->count, call->type, call->root, stream);
    case ALL_GATHER:
        return tutti_all_gather(comm, input, output, call->count, call->type, stream);
    case GATHER:
        return tutti_gather(comm, input, output, call->count, call->type, call->root, stream);
    case SCATTER:
        return tutti_scatter(comm, input, output, call->count, call->type, call->root, stream);
    case ALL_TO_ALL:
        return tutti_all_to_all(comm, input, output, call->count, call->type, stream);
    default:
        return tutti_barrier(comm, stream);
    }
}

/* With an odd seed, a scalar is read from the device, and an unused buffer is NULL. */
static void issue(const struct rank *rank, tutti_comm *comm, const struct scene *scene,
                  char *const *memory)
{
    const struct call *call = scene->call;
    bool scaled = reduces(call) && call->op == SCALED_SUM;
    bool odd = call->seed % 2 == 1;
    uint64_t scalar = scalar_of(scene, scene->rank);
    tutti_op op = call->op;
    char *buffers[2];
    for (int side = 0; side < 2; side++) {
        buffers[side] =
            scene->sizes[side] == 0 && odd ? NULL : memory[scene->sides[side]] + scene->at[side];
    }
    if (scaled) {
        CHECK_OK(tutti_op_create_scaled_sum(
            comm, odd ? (void *)(memory[0] + scene->scalar_at) : &scalar, call->type, odd, &op));
    }
    if (call->max_blocks > 0) {
        CHECK_OK(tutti_group_begin());
        CHECK_OK(tutti_group_set_options(call->max_blocks, NULL));
    }
    CHECK_OK(call_issue(comm, call, buffers[0], buffers[1], op, rank->stream));
    if (call->max_blocks > 0) {
        CHECK_OK(tutti_group_end());
    }
    if (scaled) {
        CHECK_OK(tutti_op_destroy(comm, op));
    }
}

/* Any NaN passes for any other in the result of a reduction. */
static void compare(const struct scene *scene, int side, const char *got, const char *expected,
                    size_t start, size_t end)
{
    const struct call *call = scene->call;
    size_t size = type_bytes(call->type);
    if (memcmp(got + start, expected + start, end - start) == 0) {
        return;
    }
    for (size_t at = start; at < end; at += size) {
        uint64_t ours = 0;
        uint64_t right = 0;
        memcpy(&ours, got + at, size);
        memcpy(&right, expected + at, size);
        bool computed = side == 1 && at - scene->at[1] < scene->sizes[1] && reduces(call) &&
                        type_is_float(call->type);
        if (ours != right && !(computed && isnan(reference_decode(call->type, ours)) &&
                               isnan(reference_decode(call->type, right)))) {
            check_failed(
                __FILE__, __LINE__,
                "collective %d, type %d, op %d, count %zu, root %d, in place %d, seed %llu: "
                "byte %lld of the %s is 0x%llx, expected 0x%llx",
                call->collective, call->type, call->op, call->count, call->root, call->in_place,
                (unsigned long long)call->seed, (long long)(at - scene->at[side]),
                side == 1 ? "output" : "input", (unsigned long long)ours,
                (unsigned long long)right);
        }
    }
}

static void prepare_batch(const struct arena *arena, const struct scene *scenes, size_t count,
                          size_t used)
{
    memset(arena->images[0], POISON, used);
    memset(arena->images[1], POISON, used);
    for (const struct scene *scene = scenes; scene < scenes + count; scene++) {
        uint64_t scalar = scalar_of(scene, scene->rank);
        memcpy(arena->images[0] + scene->scalar_at, &scalar, sizeof scalar);
        write_elements(scene, scene->rank, 0, arena->images[scene->sides[0]] + scene->at[0],
                       scene->sizes[0]);
    }
    for (int side = 0; side < 2; side++) {
        buffer_copy(arena->rank, arena->memory[side], arena->images[side], used);
    }
}

static void check_batch(const struct arena *arena, const struct scene *scenes, size_t count,
                        size_t used)
{
    for (const struct scene *scene = scenes; scene < scenes + count; scene++) {
        write_expected(scene, arena->images[1] + scene->at[1]);
    }
    rank_synchronize(arena->rank);
    CHECK_OK(tutti_comm_status(arena->comm));
    for (int side = 0; side < 2; side++) {
        buffer_copy(arena->rank, arena->readback, arena->memory[side], used);
        for (const struct scene *scene = scenes; scene < scenes + count; scene++) {
            compare(scene, side, arena->readback, arena->images[side], scene->scalar_at,
                    scene->scalar_at + room_for(scene));
        }
    }
}

static void run_batch(const struct arena *arena, const struct scene *scenes, size_t count,
                      size_t used, enum style style)
{
    const struct rank *rank = arena->rank;
    bool captures = style == IN_A_GRAPH && rank->device >= 0;
    if (captures) {
        capture_begin(rank);
    } else {
        prepare_batch(arena, scenes, count, used);
        rank_barrier(rank);
    }
    CHECK_OK(style == IN_A_GROUP ? tutti_group_begin() : TUTTI_OK);
    for (size_t index = 0; index < count; index++) {
        issue(rank, arena->comm, &scenes[index], arena->memory);
    }
    CHECK_OK(style == IN_A_GROUP ? tutti_group_end() : TUTTI_OK);
    if (!captures) {
        check_batch(arena, scenes, count, used);
        return;
    }
    CUgraphExec graph = capture_end(rank);
    for (int replay = 0; replay < 2; replay++) {
        prepare_batch(arena, scenes, count, used);
        rank_barrier(rank);
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        check_batch(arena, scenes, count, used);
    }
    CHECK_CUDA(cuGraphExecDestroy, graph);
}

void calls_run(const struct arena *arena, const struct call *calls, size_t count, enum style style)
{
    struct scene scenes[BATCH_LIMIT];
    while (count > 0) {
        size_t taken = 0;
        size_t used = 0;
        for (; taken < count && taken < BATCH_LIMIT; taken++) {
            scenes[taken] = scene_of(arena->rank, arena->comm, &calls[taken]);
            if (used + room_for(&scenes[taken]) > arena->bytes) {
                break;
            }
            place(&scenes[taken], used);
            used += room_for(&scenes[taken]);
        }
        CHECK(taken > 0);
        run_batch(arena, scenes, taken, used, style);
        calls += taken;
        count -= taken;
    }
}

void call_run_tightly(const struct rank *rank, struct call call)
{
    call.seed &= ~(uint64_t)1;
    struct scene scene = scene_of(rank, rank->comm, &call);
    char *memory[] = {buffer_allocate(rank, scene.sizes[0]), buffer_allocate(rank, scene.sizes[1])};
    char *expected = malloc(scene.span + 1);
    char *got = malloc(scene.span + 1);
    CHECK(expected != NULL && got != NULL);
    write_elements(&scene, scene.rank, 0, expected, scene.sizes[0]);
    buffer_copy(rank, memory[0], expected, scene.sizes[0]);
    buffer_set(rank, memory[1], POISON, scene.sizes[1]);
    issue(rank, rank->comm, &scene, memory);
    write_expected(&scene, expected);
    buffer_copy(rank, got, memory[1], scene.sizes[1]);
    compare(&scene, 1, got, expected, 0, scene.sizes[1]);
    buffer_free(rank, memory[0]);
    buffer_free(rank, memory[1]);
    free(expected);
    free(got);
}

struct arena arena_open(const struct rank *rank, enum arena_kind kind, size_t bytes)
{
    struct arena arena = {rank, rank->comm, kind, bytes, .readback = malloc(bytes)};
    for (int side = 0; side < 2; side++) {
        if (kind == SHAREABLE_ARENA) {
            CHECK_OK(tutti_memory_allocate((void **)&arena.memory[side], bytes));
        } else {
            arena.memory[side] = buffer_allocate(rank, bytes);
        }
        arena.images[side] = malloc(bytes);
        CHECK(arena.images[side] != NULL && arena.readback != NULL);
    }
    rank_barrier(rank);
    return arena;
}

void arena_register(struct arena *arena)
{
    CHECK_OK(tutti_group_begin());
    for (int side = 0; side < 2; side++) {
        CHECK_OK(tutti_window_register(arena->comm, arena->memory[side], arena->bytes,
                                       &arena->windows[side]));
    }
    CHECK_OK(tutti_group_end());
}

void arena_close(struct arena *arena)
{
    rank_barrier(arena->rank);
    for (int side = 0; side < 2; side++) {
        CHECK_OK(tutti_window_deregister(arena->comm, arena->windows[side]));
        if (arena->kind == SHAREABLE_ARENA) {
            CHECK_OK(tutti_memory_free(arena->memory[side]));
        } else {
            buffer_free(arena->rank, arena->memory[side]);
        }
        free(arena->images[side]);
    }
    free(arena->readback);
    rank_barrier(arena->rank);
}
