/* Send and receive. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/calls.h"
#include "tests/support/faults.h"

enum {
    MOST = 3 << 20 /* elements; more than a ring holds */
};

static void send_ramp(const struct rank *rank, const int32_t *buffer, size_t count, int peer)
{
    CHECK_OK(tutti_send(rank->comm, buffer, count, TUTTI_INT32, peer, rank->stream));
}

static void receive_ramp(const struct rank *rank, int32_t *buffer, size_t count, int peer)
{
    CHECK_OK(tutti_receive(rank->comm, buffer, count, TUTTI_INT32, peer, rank->stream));
}

/* Rank 1 takes no part, and by the end it has destroyed its communicator. */
static void sizes_body(struct rank *rank)
{
    const size_t counts[] = {0, 1, 3, 2047, 2048, 2049, 0, 100001, MOST};
    int32_t *buffer = buffer_allocate(rank, (MOST + 2) * sizeof *buffer);
    rank_barrier(rank);
    for (size_t index = 0; index < TUTTI_COUNT(counts) && rank->number != 1; index++) {
        size_t count = counts[index];
        int32_t *start = count > 0 ? buffer + (rank->number == 0 ? index % 2 : 0) : NULL;
        buffer_set(rank, buffer, 0x55, (count + 2) * sizeof *buffer);
        if (rank->number == (index % 3 == 0 ? 0 : 2)) {
            ramp_write(rank, buffer + (start == buffer + 1), count, (int32_t)index, 7);
            send_ramp(rank, start, count, 2 - rank->number);
            rank_synchronize(rank);
        } else {
            receive_ramp(rank, start, count, 2 - rank->number);
            CHECK(count == 0 || ramp_matches(rank, start, count, (int32_t)index, 7));
            CHECK(buffer_holds_byte(rank, buffer + (start == buffer + 1) + count, 0x55,
                                    sizeof *buffer));
        }
    }
    buffer_free(rank, buffer);
}

static void long_body(struct rank *rank)
{
    if (rank->number < 2) {
        int32_t *buffer = ramp_allocate(rank, MOST, 1 - rank->number, 5);
        if (rank->number == 0) {
            send_ramp(rank, buffer, MOST, 1);
        } else {
            receive_ramp(rank, buffer, MOST, 0);
        }
        CHECK(ramp_matches(rank, buffer, MOST, 1, 5));
        buffer_free(rank, buffer);
    }
}

static void odd_bytes_body(struct rank *rank)
{
    enum {
        BYTES = 20011
    };
    char *buffer = buffer_allocate(rank, 2 * BYTES + 32);
    for (int shift = 0; shift < 16; shift += 3) {
        char *output = buffer + BYTES + 8 + shift;
        buffer_set(rank, buffer, 0, 2 * BYTES + 32);
        buffer_set(rank, buffer + shift / 2, 1 + rank->number, BYTES);
        CHECK_OK(tutti_group_begin());
        CHECK_OK(
            tutti_receive(rank->comm, output, BYTES, TUTTI_UINT8, 1 - rank->number, rank->stream));
        CHECK_OK(tutti_send(rank->comm, buffer + shift / 2, BYTES, TUTTI_INT8, 1 - rank->number,
                            rank->stream));
        CHECK_OK(tutti_group_end());
        CHECK(buffer_holds_byte(rank, output, 2 - rank->number, BYTES));
        CHECK(buffer_holds_byte(rank, output - 1, 0, 1) &&
              buffer_holds_byte(rank, output + BYTES, 0, 1));
    }
    buffer_free(rank, buffer);
}

static const size_t small_sizes[] = {0, 1, 7, 8, 9, 8191, 8192, 8193, 20011, 32768, 32769, 1002};

enum {
    ROW_BYTES = 32801, /* odd, so that the rows start at many alignments */
    ROWS_BYTES = TUTTI_COUNT(small_sizes) * ROW_BYTES
};

/* A message a row. The rest of each row is the `filler`. */
static void fill_rows(char *rows, uint64_t seed, int filler)
{
    memset(rows, filler, ROWS_BYTES);
    for (size_t row = 0; row < TUTTI_COUNT(small_sizes); row++) {
        for (size_t index = 0; index < small_sizes[row]; index++) {
            rows[row * ROW_BYTES + index] = (char)random_next(&seed);
        }
    }
}

static void pass_rows(const struct rank *rank, char *rows, bool grouped)
{
    CHECK_OK(grouped ? tutti_group_begin() : TUTTI_OK);
    for (size_t row = 0; row < TUTTI_COUNT(small_sizes); row++) {
        char *start = rows + row * ROW_BYTES;
        size_t bytes = small_sizes[row];
        CHECK_OK(rank->number == 0
                     ? tutti_send(rank->comm, start, bytes, TUTTI_UINT8, 1, rank->stream)
                     : tutti_receive(rank->comm, start, bytes, TUTTI_UINT8, 0, rank->stream));
    }
    CHECK_OK(grouped ? tutti_group_end() : TUTTI_OK);
}

/* A GPU has one kernel for a small message by itself, and another for several to one peer. */
static void grouping_body(struct rank *rank)
{
    static char expected[ROWS_BYTES];
    static char found[ROWS_BYTES];
    char *rows = buffer_allocate(rank, ROWS_BYTES);
    for (int round = 0; round < 4 && rank->number < 2; round++) {
        fill_rows(expected, (uint64_t)round, rank->number);
        if (rank->number == 0) {
            buffer_copy(rank, rows, expected, ROWS_BYTES);
        } else {
            buffer_set(rank, rows, 1, ROWS_BYTES);
        }
        pass_rows(rank, rows, round >> rank->number & 1);
        buffer_copy(rank, found, rows, ROWS_BYTES);
        CHECK(memcmp(found, expected, ROWS_BYTES) == 0);
    }
    buffer_free(rank, rows);
}

/* Both ranks send first, outside a group, and the sender may be gone before the receive. */
static void early_send_body(struct rank *rank)
{
    enum {
        COUNT = 5000,
        MESSAGES = 20
    };
    int32_t *buffer = ramp_allocate(rank, COUNT + MESSAGES, rank->number, 2);
    for (int message = 0; message < MESSAGES; message++) {
        send_ramp(rank, buffer + message, COUNT, 1 - rank->number);
    }
    rank_synchronize(rank);
    rank_barrier(rank);
    if (rank->number == 0) {
        CHECK_OK(tutti_comm_destroy(rank->comm));
        rank->comm = NULL;
    }
    rank_barrier(rank);
    for (int message = 0; message < MESSAGES && rank->number == 1; message++) {
        receive_ramp(rank, buffer, COUNT, 0);
        CHECK(ramp_matches(rank, buffer, COUNT, 2 * message, 2));
    }
    buffer_free(rank, buffer);
}

enum {
    PIECES = 3, /* to each peer */
    PIECE_MOST = 60000
};

/* Some rows and columns are empty, and so are some single pieces. */
static size_t uneven_count(int round, int from, int to, int piece)
{
    uint64_t state = (((uint64_t)round * 32 + from) * 32 + to) * PIECES + piece;
    uint64_t bits = random_next(&state);
    return from == round || to == round + 1 || bits % 4 == 0
               ? 0
               : (bits >> 8) % (bits % 4 == 1 ? PIECE_MOST : 300);
}

static void issue_uneven(const struct rank *rank, int round, const int32_t *input, int32_t *output,
                         int32_t *sum)
{
    CHECK_OK(tutti_group_begin());
    for (int index = 0; index < rank->ranks * PIECES; index++) {
        int peer = index / PIECES;
        receive_ramp(rank, output + index * PIECE_MOST,
                     uneven_count(round, peer, rank->number, index % PIECES), peer);
    }
    CHECK_OK(tutti_all_reduce(rank->comm, input, sum, 100, TUTTI_INT32, TUTTI_MAX, rank->stream));
    for (int index = 0; index < rank->ranks * PIECES; index++) {
        int peer = index / PIECES;
        send_ramp(rank, input + index, uneven_count(round, rank->number, peer, index % PIECES),
                  peer);
    }
    CHECK_OK(tutti_group_end());
}

static void check_uneven(const struct rank *rank, int round, const int32_t *output,
                         const int32_t *sum)
{
    for (int index = 0; index < rank->ranks * PIECES; index++) {
        int peer = index / PIECES;
        CHECK(ramp_matches(rank, output + index * PIECE_MOST,
                           uneven_count(round, peer, rank->number, index % PIECES),
                           1000 * peer + rank->number * PIECES + index % PIECES, 1));
    }
    CHECK(ramp_matches(rank, sum, 100, 1000 * (rank->ranks - 1), 1));
}

static void uneven_body(struct rank *rank)
{
    size_t all = (size_t)rank->ranks * PIECES * PIECE_MOST;
    int32_t *input = ramp_allocate(rank, 2 * PIECE_MOST, 1000 * rank->number, 1);
    int32_t *output = buffer_allocate(rank, (all + 100) * sizeof *output);
    for (int round = 0; round < 4; round++) {
        CUgraphExec graph = NULL;
        if (round % 2 == 1 && rank->device >= 0) {
            capture_begin(rank);
            issue_uneven(rank, round, input, output, output + all);
            graph = capture_end(rank);
        }
        for (int replay = 0; replay < 2; replay++) {
            buffer_set(rank, output, 0x55, (all + 100) * sizeof *output);
            if (graph != NULL) {
                CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
            } else {
                issue_uneven(rank, round, input, output, output + all);
            }
            check_uneven(rank, round, output, output + all);
        }
        if (graph != NULL) {
            CHECK_CUDA(cuGraphExecDestroy, graph);
        }
    }
    buffer_free(rank, input);
    buffer_free(rank, output);
}

static void wrong_size_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 101, 0, 1);
    const char text[] = "rank 1 receives 404 bytes, but rank 0 sent 400";
    if (rank->number == 0) {
        /* A send that need not wait for its receive ends before the error reaches it. */
        tutti_status issued = tutti_send(rank->comm, buffer, 100, TUTTI_INT32, 1, rank->stream);
        CHECK(issued == TUTTI_OK || issued == TUTTI_ERROR_USAGE);
        rank_synchronize(rank);
        CHECK_STATUS(comm_await_failure(rank->comm, 30), TUTTI_ERROR_USAGE, text);
    } else {
        tutti_status issued = tutti_receive(rank->comm, buffer, 101, TUTTI_INT32, 0, rank->stream);
        CHECK_STATUS(outcome_of(rank, rank->comm, issued), TUTTI_ERROR_USAGE, text);
        CHECK(buffer_holds_byte(rank, buffer, 0xff, 404));
    }
    rank_barrier(rank);
    rank_give_up(rank);
    buffer_free(rank, buffer);
}

static void lone_send_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 8, 0, 1);
    CHECK_STATUS(tutti_send(rank->comm, buffer, 4, TUTTI_INT32, 0, rank->stream), TUTTI_ERROR_USAGE,
                 "sends to itself");
    CHECK_OK(tutti_group_begin());
    send_ramp(rank, buffer, 4, 0);
    receive_ramp(rank, buffer + 4, 3, 0);
    CHECK_STATUS(tutti_group_end(), TUTTI_ERROR_ARGUMENT,
                 "sends 16 bytes to itself, but receives 12");
    CHECK(ramp_matches(rank, buffer, 8, 0, 1));
    buffer_free(rank, buffer);
}

TEST(any_size_while_a_third_rank_is_elsewhere)
{
    job_run((struct job){3, .body = sizes_body});
}

/* The ring has 4 slots, so its lap counters pass 256. */
TEST(a_long_message_through_the_smallest_ring)
{
    job_run((struct job){12, long_body, .settings = {"TUTTI_HEAP_BYTES=2M"}});
}

TEST(any_alignment)
{
    job_run((struct job){2, .body = odd_bytes_body});
}

/* The second job's ring has 4 slots, so messages fill it and wrap round its end. */
TEST(each_end_groups_small_messages_or_not)
{
    job_run((struct job){2, .body = grouping_body});
    job_run((struct job){12, grouping_body, .settings = {"TUTTI_HEAP_BYTES=2M"}});
}

TEST(sends_that_fit_the_ring_need_no_receive_and_keep_their_order)
{
    job_run((struct job){2, .body = early_send_body});
}

TEST(uneven_exchanges_beside_a_collective)
{
    job_run((struct job){1, .body = uneven_body});
    job_run((struct job){5, .body = uneven_body});
}

TEST(uneven_exchanges_with_one_block_and_tiny_rings)
{
    job_run((struct job){12, uneven_body, .settings = {"NCCL_MAX_CTAS=1", "TUTTI_HEAP_BYTES=2M"}});
}

TEST(a_receive_of_another_size_is_an_error)
{
    job_run((struct job){2, wrong_size_body, .warning = "receives 404 bytes"});
}

TEST(a_message_to_self_needs_its_match)
{
    job_run((struct job){1, lone_send_body, .warning = "rank 0 sends to itself"});
}

TEST_MAIN(cmocka_unit_test(any_size_while_a_third_rank_is_elsewhere),
          cmocka_unit_test(a_long_message_through_the_smallest_ring),
          cmocka_unit_test(any_alignment), cmocka_unit_test(each_end_groups_small_messages_or_not),
          cmocka_unit_test(sends_that_fit_the_ring_need_no_receive_and_keep_their_order),
          cmocka_unit_test(uneven_exchanges_beside_a_collective),
          cmocka_unit_test(uneven_exchanges_with_one_block_and_tiny_rings),
          cmocka_unit_test(a_receive_of_another_size_is_an_error),
          cmocka_unit_test(a_message_to_self_needs_its_match))
