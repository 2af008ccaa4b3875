/* Ranks that disagree all get an error that says who did what, on one node and on several. */
#include <stdio.h>

#include "tests/support/calls.h"
#include "tests/support/faults.h"

/* ODD is the rank whose call differs. The counts are of int32. Under THRESHOLDS, ONE_HOP is the
 * largest count that takes one hop, and PACKETS the largest that goes in packets. */
enum {
    ODD = 2,
    SMALL = 16,
    ONE_HOP = 256,
    PACKETS = 1024,
    LARGE = 40000,
    ARENA_BYTES = 4 * LARGE * sizeof(int32_t)
};

#define THRESHOLDS "TUTTI_ONE_HOP_BYTES=1K", "TUTTI_PACKET_BYTES=4K", "TUTTI_HEAP_BYTES=6M"
#define SUM_OF(elements) {ALL_REDUCE, TUTTI_INT32, .count = (elements)}

static const struct mismatch {
    struct call usual;
    struct call odd;
    const char *usual_text;
    const char *odd_text;
} mismatches[] = {
    {SUM_OF(SMALL), SUM_OF(SMALL + 1), "all_reduce(count 16,", "all_reduce(count 17,"},
    {SUM_OF(ONE_HOP), SUM_OF(ONE_HOP + 1), "all_reduce(count 256,", "all_reduce(count 257,"},
    {SUM_OF(PACKETS + 1), SUM_OF(PACKETS), "all_reduce(count 1025,", "all_reduce(count 1024,"},
    {SUM_OF(SMALL), SUM_OF(LARGE), "all_reduce(count 16,", "all_reduce(count 40000,"},
    {SUM_OF(LARGE), SUM_OF(0), "all_reduce(count 40000,", "all_reduce(count 0,"},
    {SUM_OF(LARGE),
     {ALL_REDUCE, TUTTI_FLOAT32, .count = LARGE},
     "all_reduce(count 40000, int32",
     "all_reduce(count 40000, float32"},
    {SUM_OF(SMALL),
     {ALL_REDUCE, TUTTI_INT32, TUTTI_MAX, .count = SMALL},
     "all_reduce(count 16, int32, sum)",
     "all_reduce(count 16, int32, max)"},
    {SUM_OF(LARGE),
     {ALL_GATHER, TUTTI_INT32, .count = LARGE},
     "all_reduce(count 40000,",
     "all_gather(160000 bytes)"},
    {{BROADCAST, TUTTI_INT32, .count = SMALL},
     {BROADCAST, TUTTI_INT32, .count = SMALL, .root = ODD},
     "broadcast(64 bytes, root 0)",
     "broadcast(64 bytes, root 2)"},
    {{BROADCAST, TUTTI_INT32, .count = LARGE, .root = ODD},
     {BROADCAST, TUTTI_INT32, .count = LARGE},
     "broadcast(160000 bytes, root 2)",
     "broadcast(160000 bytes, root 0)"},
    {{GATHER, TUTTI_INT32, .count = SMALL, .root = ODD},
     {GATHER, TUTTI_INT32, .count = SMALL, .root = 1},
     "gather(64 bytes, root 2)",
     "gather(64 bytes, root 1)"},
};

/* `*start` gets the time at which all ranks are ready to make the call, or to launch its graph. */
static tutti_status issue_in_style(const struct rank *rank, const struct call *call,
                                   const struct arena *arena, enum style style, double *start)
{
    bool captures = style == IN_A_GRAPH && rank->device >= 0;
    if (captures) {
        capture_begin(rank);
    } else {
        rank_barrier(rank);
    }
    *start = tutti_seconds();
    tutti_status issued =
        call_issue(rank->comm, call, arena->memory[0], arena->memory[1], call->op, rank->stream);
    if (captures) {
        CUgraphExec graph = capture_end(rank);
        rank_barrier(rank);
        *start = tutti_seconds();
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        rank_synchronize(rank);
        CHECK_CUDA(cuGraphExecDestroy, graph);
    }
    return issued;
}

/* Across nodes, a rank may finish with correct data before it learns of the mismatch. And any rank
 * but the odd one may learn of it before its own call, which is then refused and writes nothing. */
static void check_mismatch(struct rank *rank, struct arena *arena, const struct mismatch *mismatch,
                           enum style style)
{
    const struct call *call = rank->number == ODD ? &mismatch->odd : &mismatch->usual;
    size_t bytes = call->count * sizeof(int32_t);
    char odd_text[96];
    snprintf(odd_text, sizeof odd_text, "rank 2 called %s", mismatch->odd_text);
    ramp_write(rank, (int32_t *)arena->memory[0], LARGE, 0, 1);
    check_sum_in(rank, rank->comm, (int32_t *)arena->memory[1], LARGE);
    buffer_set(rank, arena->memory[1], 0x55, bytes);
    double start;
    tutti_status issued = issue_in_style(rank, call, arena, style, &start);
    tutti_status outcome = outcome_of(rank, rank->comm, issued);
    CHECK_PROMPT(start); /* a failure here is a late stream, and one below is a late error */
    CHECK(outcome == TUTTI_ERROR_USAGE || (rank->nodes != NULL && call->collective >= BROADCAST));
    CHECK_STATUS(comm_await_failure(rank->comm, 30), TUTTI_ERROR_USAGE, odd_text);
    CHECK_PROMPT(start);
    CHECK(last_error_has(mismatch->usual_text));
    CHECK_STATUS(tutti_barrier(rank->comm, rank->stream), TUTTI_ERROR_USAGE,
                 "disagree on collective 2:");
    bool was_refused = rank->number != ODD && issued != TUTTI_OK &&
                       buffer_holds_byte(rank, arena->memory[1], 0x55, bytes);
    CHECK(call->collective != ALL_REDUCE || was_refused ||
          buffer_holds_byte(rank, arena->memory[1], 0xff, bytes));
    CHECK(ramp_matches(rank, (int32_t *)arena->memory[0], LARGE, 0, 1));
}

/* Each case fails its communicator, so the next one runs on a shrunk copy with the same ranks. */
static void mismatches_body(struct rank *rank)
{
    struct arena arena = arena_open(rank, SHAREABLE_ARENA, ARENA_BYTES);
    for (size_t index = 0; index < 3 * TUTTI_COUNT(mismatches); index++) {
        size_t pass = index / TUTTI_COUNT(mismatches);
        tutti_comm *next;
        arena.comm = rank->comm;
        if (pass == 2) {
            arena_register(&arena);
        }
        check_mismatch(rank, &arena, &mismatches[index % TUTTI_COUNT(mismatches)],
                       pass == 1 ? IN_A_GRAPH : ONE_BY_ONE);
        CHECK_OK(tutti_comm_shrink(rank->comm, NULL, 0, NULL, &next));
        rank_give_up(rank);
        rank->comm = next;
    }
    arena.comm = rank->comm;
    arena_register(&arena);
    arena_close(&arena);
}

/* The sender has nothing to wait for, and makes no further call. */
static void sizes_body(struct rank *rank)
{
    const size_t *counts = rank->argument;
    int32_t *buffer = ramp_allocate(rank, 8 * LARGE, 0, 1);
    tutti_status issued = TUTTI_OK;
    double start = 0;
    rank_barrier(rank);
    for (int message = 1; message <= 3 && issued == TUTTI_OK; message++) {
        start = tutti_seconds(); /* the promise runs from the last call, whose sizes differ */
        size_t count = message < 3 ? SMALL : counts[rank->number];
        issued = rank->number == 0
                     ? tutti_send(rank->comm, buffer, count, TUTTI_INT32, 1, rank->stream)
                     : tutti_receive(rank->comm, buffer, count, TUTTI_INT32, 0, rank->stream);
    }
    char text[128];
    snprintf(text, sizeof text,
             "message 3 between them: rank 1 receives %zu bytes, but rank 0 sent %zu",
             4 * counts[1], 4 * counts[0]);
    rank_synchronize(rank);
    CHECK_STATUS(comm_await_failure(rank->comm, 30), TUTTI_ERROR_USAGE, text);
    CHECK_PROMPT(start);
    CHECK(rank->number == 0 || buffer_holds_byte(rank, buffer, 0xff, counts[1] * sizeof *buffer));
    rank_barrier(rank);
    rank_give_up(rank);
    buffer_free(rank, buffer);
}

TEST(ranks_on_one_node_that_disagree)
{
    job_run((struct job){3, mismatches_body, .settings = {THRESHOLDS},
                         .warning = "ranks disagree on collective 2:"});
    if (test_backend() != ON_HOST) {
        job_run((struct job){3, mismatches_body, .settings = {THRESHOLDS, "TUTTI_DENSE_BYTES=1M"},
                             .warning = "ranks disagree on collective 2:"});
    }
}

TEST(ranks_on_several_nodes_that_disagree)
{
    const char *const layouts[] = {"aabb", "abca", "aaab"};
    for (size_t index = 0; index < TUTTI_COUNT(layouts); index++) {
        job_run((struct job){.body = mismatches_body,
                             .nodes = layouts[index],
                             .settings = {THRESHOLDS, "TUTTI_DEPOT_BYTES=1M"},
                             .warning = "ranks disagree on collective 2:"});
    }
}

TEST(both_ends_of_a_message_learn_that_its_sizes_differ)
{
    const size_t counts[][2] = {{SMALL, SMALL + 1},
                                {SMALL, 8000},
                                {8000, SMALL},
                                {SMALL, 8 * LARGE},
                                {8 * LARGE, 8 * LARGE - 1}};
    for (size_t index = 0; index < 2 * TUTTI_COUNT(counts); index++) {
        job_run((struct job){2,
                             sizes_body,
                             counts[index / 2],
                             {"TUTTI_COURIERS=3"},
                             .warning = "ranks disagree on message 3",
                             .nodes = index % 2 == 1 ? "ab" : NULL});
    }
}

TEST_MAIN(cmocka_unit_test(ranks_on_one_node_that_disagree),
          cmocka_unit_test(ranks_on_several_nodes_that_disagree),
          cmocka_unit_test(both_ends_of_a_message_learn_that_its_sizes_differ))
