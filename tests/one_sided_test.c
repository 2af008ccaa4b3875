/* Put, signal and wait. */
#include "tests/support/memory.h"

enum {
    BYTES = 2 << 20,
    COUNT = 70001
};

static tutti_window *open_window(const struct rank *rank, char **memory)
{
    tutti_window *window = NULL;
    CHECK_OK(tutti_memory_allocate((void **)memory, BYTES));
    CHECK_OK(
        tutti_window_register(rank->comm, *memory, BYTES - 16 * (size_t)rank->number, &window));
    buffer_set(rank, *memory, 0x5a, BYTES);
    rank_barrier(rank);
    return window;
}

static void close_window(const struct rank *rank, char *memory)
{
    rank_barrier(rank);
    CHECK_OK(tutti_memory_free(memory));
}

/* The waits come first, which only a group allows. */
static void put_to_all(const struct rank *rank, const tutti_window *window, const int32_t *input,
                       size_t count, tutti_mover mover)
{
    CHECK_OK(tutti_group_begin());
    for (int peer = 0; peer < rank->ranks; peer++) {
        CHECK_OK(tutti_wait_signal(rank->comm, peer, TUTTI_SIGNALS - 1, 1, rank->stream));
        CHECK_OK(tutti_put(rank->comm, input, count, TUTTI_INT32, peer, window,
                           4 * (1 + (size_t)rank->number * COUNT), mover, rank->stream));
        CHECK_OK(tutti_signal(rank->comm, peer, TUTTI_SIGNALS - 1, rank->stream));
    }
    CHECK_OK(tutti_group_end());
}

static void check_puts(const struct rank *rank, char *memory, size_t count, int32_t round)
{
    for (int peer = 0; peer < rank->ranks; peer++) {
        int32_t *start = (int32_t *)memory + 1 + (size_t)peer * COUNT;
        CHECK(count == 0 || ramp_matches(rank, start, count, round + 1000 * peer, 3));
        CHECK(count == COUNT || buffer_holds_byte(rank, start + count, 0x5a, 4 * (COUNT - count)));
    }
    CHECK(buffer_holds_byte(rank, memory, 0x5a, 4));
    buffer_set(rank, memory, 0x5a, BYTES);
    rank_barrier(rank);
}

static void exchange_body(struct rank *rank)
{
    const size_t counts[] = {0, 1, 1023, COUNT - 1};
    char *memory;
    int32_t *input = buffer_allocate(rank, COUNT * sizeof *input);
    tutti_window *window = open_window(rank, &memory);
    for (int32_t round = 0; round < 8; round++) {
        ramp_write(rank, input, COUNT, round + 1000 * rank->number, 3);
        put_to_all(rank, window, input, counts[round / 2], round % 2);
        check_puts(rank, memory, counts[round / 2], round);
    }
    for (int mover = 0; mover < 2 && rank->device >= 0; mover++) {
        capture_begin(rank);
        put_to_all(rank, window, input, COUNT, mover);
        CUgraphExec graph = capture_end(rank);
        for (int32_t round = 0; round < 3; round++) {
            ramp_write(rank, input, COUNT, round + 1000 * rank->number, 3);
            CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
            check_puts(rank, memory, COUNT, round);
        }
        CHECK_CUDA(cuGraphExecDestroy, graph);
    }
    close_window(rank, memory);
    buffer_free(rank, input);
}

/* Rank 1 sends three of one signal and one of another, and leaves. */
static void counting_body(struct rank *rank)
{
    tutti_comm *comm = rank_create_comm(rank, NULL);
    if (rank->number == 1) {
        for (int index = 0; index < 4; index++) {
            CHECK_OK(tutti_signal(comm, 0, index / 3, rank->stream));
        }
        rank_synchronize(rank);
        CHECK_OK(tutti_comm_destroy(comm));
        return;
    }
    CHECK_OK(tutti_wait_signal(comm, 1, 1, 1, rank->stream));
    CHECK_OK(tutti_wait_signal(comm, 1, 0, 2, rank->stream));
    CHECK_OK(tutti_wait_signal(comm, 1, 5, 0, rank->stream));
    CHECK_OK(outcome_of(rank, comm, tutti_wait_signal(comm, 1, 0, 1, rank->stream)));
    CHECK_STATUS(outcome_of(rank, comm, tutti_wait_signal(comm, 1, 0, 1, rank->stream)),
                 TUTTI_ERROR_REMOTE, "rank 1 (pid");
    CHECK_OK(tutti_comm_abort(comm));
}

static void refusals_body(struct rank *rank)
{
    tutti_comm *comm = rank->comm;
    char *memory;
    tutti_window *window = open_window(rank, &memory);
    tutti_window *empty = NULL;
    CHECK_OK(tutti_window_register(comm, NULL, 0, &empty));
    CHECK_STATUS(tutti_put(comm, memory, 1, TUTTI_INT8, 1, window, BYTES - 16, 0, rank->stream),
                 TUTTI_ERROR_ARGUMENT, "within the 2097136 bytes of rank 1's window");
    CHECK_STATUS(tutti_put(comm, memory, 8, TUTTI_INT8, 0, window, SIZE_MAX - 3, 0, rank->stream),
                 TUTTI_ERROR_ARGUMENT, "offset is 18446744073709551612 and the size 8 bytes");
    CHECK_STATUS(tutti_put(comm, memory, 1, TUTTI_INT8, 1, empty, 0, 0, rank->stream),
                 TUTTI_ERROR_ARGUMENT, "which is staged");
    CHECK_STATUS(tutti_put(comm, memory, 1, TUTTI_INT8, 1, NULL, 0, 0, rank->stream),
                 TUTTI_ERROR_ARGUMENT, "expected one that is registered");
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    CHECK_STATUS(tutti_put(comm, memory, 1, TUTTI_INT8, 1, window, 0, 2, rank->stream),
                 TUTTI_ERROR_ARGUMENT, "mover is 2");
    CHECK_STATUS(tutti_signal(comm, 2, 0, rank->stream), TUTTI_ERROR_ARGUMENT, "peer is 2");
    CHECK_STATUS(tutti_signal(comm, 1, 64, rank->stream), TUTTI_ERROR_ARGUMENT, "signal is 64");
    CHECK_STATUS(tutti_wait_signal(comm, 1, 0, -1, rank->stream), TUTTI_ERROR_ARGUMENT,
                 "count is -1");
    check_sum(rank, comm, 10);
    close_window(rank, memory);
}

static void nodes_body(struct rank *rank)
{
    tutti_overlap *overlap;
    CHECK_STATUS(tutti_signal(rank->comm, 0, 0, rank->stream), TUTTI_ERROR_USAGE, "spans 2 nodes");
    CHECK_STATUS(tutti_overlap_create(rank->comm, 1, &overlap), TUTTI_ERROR_USAGE, "spans 2 nodes");
    check_sum(rank, rank->comm, 10);
}

TEST(puts_have_arrived_when_their_signals_have)
{
    job_run((struct job){3, .body = exchange_body});
}

TEST(a_wait_takes_its_count_and_ends_if_the_peer_has_gone)
{
    job_run((struct job){2, .body = counting_body, .bare = true,
                         .warning = "destroyed its communicator"});
}

TEST(bad_arguments_are_refused)
{
    job_run((struct job){2, .body = refusals_body, .warning = "put: mover is 2, expected 0 to 1"});
}

TEST(several_nodes_are_refused)
{
    job_run((struct job){
        .body = nodes_body, .nodes = "ab", .warning = "the communicator spans 2 nodes"});
}

TEST_MAIN(cmocka_unit_test(puts_have_arrived_when_their_signals_have),
          cmocka_unit_test(a_wait_takes_its_count_and_ends_if_the_peer_has_gone),
          cmocka_unit_test(bad_arguments_are_refused), cmocka_unit_test(several_nodes_are_refused))
