/* What is particular to RDMA. It runs in the guest of guest.sh, where rxe0 and rxe1 exist
 * but do not reach each other. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/memory.h"
#include "tests/support/network.h"

static void sum_body(struct rank *rank)
{
    bool on_rdma = rank->argument == NULL;
    if (!on_rdma && rank->number == 1) {
        putenv((char *)rank->argument);
    }
    rank->comm = rank_create_comm(rank, NULL);
    check_sum(rank, rank->comm, 100000);
    CHECK(comm_property(rank->comm, on_rdma ? TUTTI_RDMA_BYTES : TUTTI_TCP_BYTES) >= 400000);
    CHECK(comm_property(rank->comm, on_rdma ? TUTTI_TCP_BYTES : TUTTI_RDMA_BYTES) == 0);
}

static void memlock_body(struct rank *rank)
{
    CHECK(rank->number == 0 ||
          (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){65536, 65536}) == 0 && setuid(65534) == 0));
    sum_body(rank);
}

static void killed_body(struct rank *rank)
{
    int32_t value = 0;
    check_sum(rank, rank->comm, 10);
    rank_barrier(rank);
    if (rank->number == 1) {
        raise(SIGKILL);
    }
    CHECK_STATUS(tutti_all_reduce(rank->comm, &value, &value, 1, TUTTI_INT32, TUTTI_SUM, NULL),
                 TUTTI_ERROR_REMOTE, "exited or was killed");
    CHECK_OK(tutti_comm_abort(rank->comm));
    rank->comm = NULL;
}

enum {
    SMALL = (128 << 10) / sizeof(int32_t), /* the most that a send promises not to wait with */
    LARGE = 5 * SMALL + 3
};

static void send_ramp(const struct rank *rank, size_t count, int step)
{
    int32_t *sent = ramp_allocate(rank, count, rank->number, step);
    CHECK_OK(tutti_send(rank->comm, sent, count, TUTTI_INT32, 1 - rank->number, NULL));
    buffer_free(rank, sent);
}

static void receive_ramp(const struct rank *rank, size_t count, int step)
{
    int32_t *received = ramp_allocate(rank, count, 0, 0);
    CHECK_OK(tutti_receive(rank->comm, received, count, TUTTI_INT32, 1 - rank->number, NULL));
    CHECK(ramp_matches(rank, received, count, 1 - rank->number, step));
    buffer_free(rank, received);
}

/* The sizes take the early ring round many times, with writes that meet its end anywhere. Large
 * messages come in between, which go by credits. */
static void send_first_body(struct rank *rank)
{
    for (int step = 1; step <= 60; step++) {
        size_t count = step % 3 == 0 ? SMALL : (size_t)step * 7919 % SMALL;
        send_ramp(rank, count, step);
        receive_ramp(rank, count, step);
        if (step % 7 == 0) {
            (rank->number == step % 2 ? send_ramp : receive_ramp)(rank, LARGE, step);
        }
    }
}

/* More is sent than the early ring holds, so the sender has to wait in the middle. */
static void full_ring_body(struct rank *rank)
{
    tutti_sleep(rank->number == 1 ? 1 : 0);
    for (int step = 1; step <= 300; step++) {
        (rank->number == 0 ? send_ramp : receive_ramp)(rank, step % 40 == 0 ? SMALL : 3, step);
    }
}

static void port_down_body(struct rank *rank)
{
    int32_t value = 0;
    check_sum(rank, rank->comm, 10);
    if (rank->number == 0) {
        CHECK_STATUS(tutti_all_reduce(rank->comm, &value, &value, 1, TUTTI_INT32, TUTTI_SUM, NULL),
                     TUTTI_ERROR_REMOTE, "rank 1 (pid");
    } else {
        CHECK(network_configure("link set roce1 down"));
        tutti_sleep(2);
        CHECK(network_configure("link set roce1 up"));
    }
    CHECK_OK(tutti_comm_abort(rank->comm));
    rank->comm = NULL;
}

TEST(both_ends_may_send_before_they_receive)
{
    job_run((struct job){.body = send_first_body, .nodes = "ab"});
}

TEST(small_sends_wait_once_the_early_ring_is_full)
{
    job_run((struct job){.body = full_ring_body, .nodes = "ab"});
}

TEST(a_port_that_goes_down_is_named)
{
    job_run((struct job){.body = port_down_body,
                         .nodes = "ab",
                         .settings = {"NCCL_IB_HCA=rxe1"},
                         .warning = "RDMA port rxe1:1 reports: port error",
                         .may_warn = {"rank 1 (pid"}});
}

TEST(the_settings_choose_the_port_and_its_gid)
{
    job_run((struct job){.body = sum_body,
                         .nodes = "ab",
                         .settings = {"NCCL_IB_HCA=^rxe0", "NCCL_DEBUG=INFO"},
                         .bare = true});
    assert_non_null(strstr(job_log(), "rxe1:1 (RoCE v2), GID 1 (::ffff:10.1.1.1)"));
    assert_null(strstr(job_log(), "rxe0:1"));
}

TEST(both_ends_agree_on_tcp_and_say_so)
{
    const char *const cases[][2] = {
        {"NCCL_IB_HCA=mlx5", "rank 1 has no RDMA: it has no active RDMA port that NCCL_IB_HCA"},
        {"NCCL_IB_GID_INDEX=200", "has no GID at NCCL_IB_GID_INDEX"},
        {"NCCL_IB_DISABLE=1", "using TCP in place of RDMA: rank 1 has no port"},
        {"NCCL_IB_HCA=rxe1", "using TCP in place of RDMA: a test write to rank"},
    };
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        job_run((struct job){.body = sum_body,
                             .argument = cases[index][0],
                             .nodes = "ab",
                             .bare = true,
                             .warning = cases[index][1],
                             .may_warn = {"using TCP"}});
    }
}

TEST(a_low_memlock_limit_is_named_and_tcp_takes_over)
{
    job_run((struct job){.body = memlock_body,
                         .argument = "NCCL_IB_DISABLE=0",
                         .nodes = "ab",
                         .bare = true,
                         .warning = "pinning 16384 KiB for rxe0 (the limit, ulimit -l, is 64 KiB)",
                         .may_warn = {"using TCP"}});
}

TEST(gpudirect_with_no_gpu_is_done_without)
{
    job_run((struct job){.body = sum_body,
                         .nodes = "ab",
                         .settings = {"TUTTI_GPUDIRECT=1"},
                         .bare = true,
                         .warning = "does without GPUDirect"});
}

TEST(a_killed_rank_is_named)
{
    job_run(
        (struct job){.body = killed_body, .nodes = "ab", .doomed = 2, .warning = "rank 1 (pid"});
}

TEST_MAIN(cmocka_unit_test(both_ends_may_send_before_they_receive),
          cmocka_unit_test(small_sends_wait_once_the_early_ring_is_full),
          cmocka_unit_test(the_settings_choose_the_port_and_its_gid),
          cmocka_unit_test(both_ends_agree_on_tcp_and_say_so),
          cmocka_unit_test(a_low_memlock_limit_is_named_and_tcp_takes_over),
          cmocka_unit_test(gpudirect_with_no_gpu_is_done_without),
          cmocka_unit_test(a_killed_rank_is_named),
          cmocka_unit_test(a_port_that_goes_down_is_named))
