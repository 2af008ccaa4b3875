/* Groups, and one thread that drives many ranks. */
#include "tests/support/memory.h"

static tutti_status sum_in_place(tutti_comm *comm, int32_t *buffer, size_t count, CUstream stream)
{
    return tutti_all_reduce(comm, buffer, buffer, count, TUTTI_INT32, TUTTI_SUM, stream);
}

static void nested_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 10, 1, 1);
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum_in_place(rank->comm, buffer, 10, rank->stream));
    CHECK_OK(tutti_group_end());
    CHECK(ramp_matches(rank, buffer, 10, 1, 1));
    CHECK_OK(sum_in_place(rank->comm, buffer, 10, rank->stream));
    CHECK_OK(tutti_group_end());
    CHECK(ramp_matches(rank, buffer, 10, 4, 4));
    CHECK_STATUS(tutti_group_end(), TUTTI_ERROR_USAGE, "has not begun");
    buffer_free(rank, buffer);
}

static void thousands_body(struct rank *rank)
{
    enum {
        CALLS = 3000
    };
    tutti_comm *comms[] = {rank->comm, rank_create_comm(rank, NULL)};
    int32_t *sums = ramp_allocate(rank, CALLS, rank->number, 1);
    int32_t *sent = ramp_allocate(rank, CALLS, 100 * rank->number, 3);
    int32_t *received = ramp_allocate(rank, CALLS, 0, 0);
    int peer = 1 - rank->number;
    CHECK_OK(tutti_group_begin());
    for (int call = 0; call < CALLS; call++) {
        tutti_comm *comm = comms[call % 2];
        CHECK_OK(sum_in_place(comm, sums + call, 1, rank->stream));
        CHECK_OK(tutti_receive(comm, received + call, 1, TUTTI_INT32, peer, rank->stream));
        CHECK_OK(tutti_send(comm, sent + call, 1, TUTTI_INT32, peer, rank->stream));
    }
    CHECK_OK(tutti_group_end());
    CHECK(ramp_matches(rank, sums, CALLS, 1, 2));
    CHECK(ramp_matches(rank, received, CALLS, 100 * peer, 3));
    CHECK_OK(tutti_comm_destroy(comms[1]));
    buffer_free(rank, sums);
    buffer_free(rank, sent);
    buffer_free(rank, received);
}

static void unrun_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 1 << 20, 1, 1);
    double small = 0;
    double large = 0;
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum_in_place(rank->comm, buffer, 10, rank->stream));
    CHECK_STATUS(sum_in_place(rank->comm, NULL, 10, rank->stream), TUTTI_ERROR_ARGUMENT,
                 "input (sendbuff) is NULL");
    CHECK_STATUS(tutti_group_end(), TUTTI_ERROR_ARGUMENT, "input (sendbuff) is NULL");
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum_in_place(rank->comm, buffer, 10, rank->stream));
    CHECK_OK(tutti_group_estimate(&small));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(sum_in_place(rank->comm, buffer, 1 << 20, rank->stream));
    CHECK_OK(tutti_group_estimate(&large));
    CHECK(small > 0 && large > small);
    CHECK(ramp_matches(rank, buffer, 1 << 20, 1, 1));
    check_sum(rank, rank->comm, 10);
    buffer_free(rank, buffer);
}

enum {
    DRIVEN = 4,
    DRIVEN_COUNT = 300000
};

/* Makes that rank's context current, for the test's own calls. */
static const struct rank *make_current(const struct rank *driven)
{
    CUcontext context = NULL;
    if (driven->device >= 0) {
        CHECK_CUDA(cuDevicePrimaryCtxRetain, &context, driven->device);
        CHECK_CUDA(cuCtxSetCurrent, context);
    }
    return driven;
}

static void one_thread_body(struct rank *rank)
{
    struct rank driven[DRIVEN];
    tutti_comm *halves[DRIVEN];
    tutti_window *windows[DRIVEN];
    int32_t *buffers[DRIVEN];
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_id id = rank_share_id(rank);
    int gpus = 0;
    if (rank->device >= 0) {
        CHECK_CUDA(cuDeviceGetCount, &gpus);
    }
    CHECK_OK(tutti_group_begin());
    for (int number = 0; number < DRIVEN; number++) {
        config.device = gpus > 0 ? number % gpus : -1;
        driven[number] = (struct rank){number, DRIVEN, .device = config.device};
        buffers[number] = NULL;
        if (make_current(&driven[number])->device >= 0) {
            CHECK_CUDA(cuStreamCreate, &driven[number].stream, CU_STREAM_NON_BLOCKING);
        }
        buffers[number] = ramp_allocate(&driven[number], DRIVEN_COUNT, number, 1);
        CHECK_OK(tutti_comm_create(&driven[number].comm, &id, number, DRIVEN, &config));
    }
    CHECK_OK(tutti_group_end());
    CHECK_OK(tutti_group_begin());
    for (int number = 0; number < DRIVEN; number++) {
        CHECK_OK(tutti_comm_split(driven[number].comm, number % 2, 0, NULL, &halves[number]));
        CHECK_OK(tutti_window_register(driven[number].comm, buffers[number], DRIVEN_COUNT * 4,
                                       &windows[number]));
    }
    CHECK_OK(tutti_group_end());
    for (int pass = 0; pass < 2; pass++) {
        CHECK_OK(tutti_group_begin());
        for (int number = 0; number < DRIVEN; number++) {
            CHECK_OK(sum_in_place(pass == 0 ? driven[number].comm : halves[number], buffers[number],
                                  DRIVEN_COUNT, driven[number].stream));
        }
        CHECK_OK(tutti_group_end());
    }
    for (int number = 0; number < DRIVEN; number++) {
        CHECK(ramp_matches(make_current(&driven[number]), buffers[number], DRIVEN_COUNT, 12, 8));
    }
    for (int number = 0; number < DRIVEN; number++) {
        CHECK_OK(tutti_comm_destroy(halves[number]));
        CHECK_OK(tutti_comm_destroy(driven[number].comm));
        buffer_free(make_current(&driven[number]), buffers[number]);
    }
    make_current(rank);
}

TEST(nested_and_empty_groups_start_at_the_outermost_end)
{
    job_run((struct job){2, nested_body, .warning = "has not begun"});
}

TEST(thousands_of_calls_on_two_communicators)
{
    job_run((struct job){2, .body = thousands_body});
}

TEST(a_refused_or_estimated_group_runs_nothing)
{
    job_run((struct job){2, unrun_body, .warning = "input (sendbuff) is NULL"});
}

TEST(one_thread_creates_splits_registers_and_sums_for_many_ranks)
{
    job_run((struct job){1, one_thread_body, .bare = true,
                         .settings = {"CUDA_DEVICE_MAX_CONNECTIONS=32"}});
}

TEST_MAIN(cmocka_unit_test(nested_and_empty_groups_start_at_the_outermost_end),
          cmocka_unit_test(thousands_of_calls_on_two_communicators),
          cmocka_unit_test(a_refused_or_estimated_group_runs_nothing),
          cmocka_unit_test(one_thread_creates_splits_registers_and_sums_for_many_ranks))
