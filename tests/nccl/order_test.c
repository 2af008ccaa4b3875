/* Where NCCL lets ranks order or group their calls differently, Tutti does too. */
#include "tests/nccl/calls.h"

enum {
    SMALL = 16,
    LARGE = 2 << 20, /* more than a ring holds */
    COMMS = 3
};

/* Each rank begins with another communicator. Rank 0 has made one more before them. */
static void rotated_body(struct rank *rank)
{
    tutti_comm *comms[COMMS];
    int32_t *buffers[COMMS];
    tutti_comm *extra;
    CHECK_OK(tutti_comm_split(rank->comm, rank->number == 0 ? 0 : TUTTI_NO_COLOR, 0, NULL, &extra));
    for (int index = 0; index < COMMS; index++) {
        comms[index] = rank_create_comm(rank, NULL);
        buffers[index] = ramp_allocate(rank, SMALL, index, 1);
    }
    CHECK_OK(ncclGroupStart());
    for (int turn = 0; turn < 2 * COMMS; turn++) {
        int index = (turn + rank->number) % COMMS;
        CHECK_OK(ncclAllReduce(buffers[index], buffers[index], SMALL, TUTTI_INT32,
                               turn < COMMS ? TUTTI_MAX : TUTTI_SUM, comms[index], rank->stream));
    }
    CHECK_OK(ncclGroupEnd());
    for (int index = 0; index < COMMS; index++) {
        CHECK(ramp_matches(rank, buffers[index], SMALL, rank->ranks * index, rank->ranks));
        CHECK_OK(ncclCommDestroy(comms[index]));
        buffer_free(rank, buffers[index]);
    }
    CHECK_OK(ncclCommDestroy(extra));
}

/* There is a communicator for each direction, and both ranks send first. */
static void pipeline_body(struct rank *rank)
{
    int me = rank->number;
    tutti_comm *comms[] = {rank->comm, rank_create_comm(rank, NULL)};
    int32_t *sent = ramp_allocate(rank, LARGE, me, 1);
    int32_t *received = ramp_allocate(rank, LARGE, 0, 0);
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclSend(sent, LARGE, TUTTI_INT32, 1 - me, comms[me], rank->stream));
    CHECK_OK(ncclRecv(received, LARGE, TUTTI_INT32, 1 - me, comms[1 - me], rank->stream));
    CHECK_OK(ncclGroupEnd());
    CHECK(ramp_matches(rank, received, LARGE, 1 - me, 1));
    CHECK_OK(ncclCommDestroy(comms[1]));
    buffer_free(rank, sent);
    buffer_free(rank, received);
}

static void sum(const struct rank *rank, int32_t *buffer)
{
    CHECK_OK(
        ncclAllReduce(buffer, buffer, SMALL, TUTTI_INT32, TUTTI_SUM, rank->comm, rank->stream));
}

/* Rank 0 groups two small sends, a large one and a sum. Rank 1 groups nothing, and takes `before`
 * of the messages before the sum. */
static void send_beside_sum(const struct rank *rank, int32_t *message, int32_t *buffer, int before)
{
    const size_t counts[] = {SMALL, SMALL, LARGE};
    ramp_write(rank, message, LARGE + 2 * SMALL, 0, rank->number == 0);
    ramp_write(rank, buffer, SMALL, 1, 1);
    if (rank->number == 0) {
        CHECK_OK(ncclGroupStart());
    }
    for (int index = 0; index < 3; index++) {
        int32_t *part = message + (size_t)index * SMALL;
        if (index == (rank->number == 0 ? 1 : before)) {
            sum(rank, buffer);
        }
        CHECK_OK(rank->number == 0
                     ? ncclSend(part, counts[index], TUTTI_INT32, 1, rank->comm, rank->stream)
                     : ncclRecv(part, counts[index], TUTTI_INT32, 0, rank->comm, rank->stream));
    }
    if (rank->number == 0) {
        CHECK_OK(ncclGroupEnd());
    }
    CHECK(ramp_matches(rank, buffer, SMALL, 2, 2));
    CHECK(ramp_matches(rank, message, LARGE + 2 * SMALL, 0, 1));
}

static void sends_body(struct rank *rank)
{
    int32_t *message = ramp_allocate(rank, LARGE + 2 * SMALL, 0, 0);
    int32_t *buffer = ramp_allocate(rank, SMALL, 0, 0);
    for (int before = 0; before < 3; before++) {
        send_beside_sum(rank, message, buffer, before);
    }
    buffer_free(rank, message);
    buffer_free(rank, buffer);
}

static void empty_body(struct rank *rank)
{
    tutti_comm *comm = rank->comm;
    CUstream stream = rank->stream;
    int32_t *buffer = ramp_allocate(rank, SMALL, 1, 1);
    if (rank->number == 0) {
        CHECK_OK(ncclBcast(buffer, 0, TUTTI_INT32, 1, comm, stream));
        CHECK_OK(ncclAllGather(NULL, NULL, 0, TUTTI_INT32, comm, stream));
        CHECK_STATUS(ncclBcast(buffer, 0, TUTTI_INT32, 2, comm, stream), TUTTI_ERROR_ARGUMENT,
                     "root is 2, expected 0 to 1");
        CHECK_OK(ncclGroupStart());
        CHECK_OK(ncclAllReduce(buffer, buffer, 0, TUTTI_INT8, TUTTI_MAX, comm, stream));
        sum(rank, buffer);
        CHECK_OK(ncclGroupEnd());
    } else {
        sum(rank, buffer);
    }
    CHECK(ramp_matches(rank, buffer, SMALL, 2, 2));
    /* An empty message is still one of the pair's. */
    for (size_t count = 0; count < 2; count++) {
        CHECK_OK(rank->number == 0 ? tutti_send(comm, buffer + 1, count, TUTTI_INT32, 1, stream)
                                   : ncclRecv(buffer, count, TUTTI_INT32, 0, comm, stream));
    }
    CHECK(ramp_matches(rank, buffer, 1, 2 + 2 * rank->number, 0));
    buffer_free(rank, buffer);
}

TEST(ranks_may_name_a_groups_communicators_in_any_order)
{
    job_run((struct job){3, .body = rotated_body});
    job_run((struct job){.body = rotated_body, .nodes = "aba"});
    job_run((struct job){2, pipeline_body, .settings = {"TUTTI_HEAP_BYTES=8M"}});
}

TEST(a_small_send_may_be_grouped_with_a_collective_on_one_side)
{
    job_run((struct job){2, sends_body, .settings = {"TUTTI_HEAP_BYTES=8M"}});
    job_run((struct job){.body = sends_body, .nodes = "ab"});
}

TEST(an_empty_collective_needs_no_peer)
{
    job_run((struct job){2, empty_body, .warning = "root is 2"});
    job_run((struct job){.body = empty_body, .nodes = "ab", .warning = "root is 2"});
}

TEST_MAIN(cmocka_unit_test(ranks_may_name_a_groups_communicators_in_any_order),
          cmocka_unit_test(a_small_send_may_be_grouped_with_a_collective_on_one_side),
          cmocka_unit_test(an_empty_collective_needs_no_peer))
