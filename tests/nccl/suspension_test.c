/* Suspend gives a communicator's GPU memory back, and resume leaves it as it was. */
#include "tests/nccl/calls.h"
#include "tests/sim/control.h"
#include "tests/support/memory.h"

enum {
    SUSPEND_MEMORY = 1,
    SMALL = 64,
    LARGE = 300000,
    MIB = 1 << 20
};

enum statistic {
    SUSPENDABLE,
    SUSPENDED,
    PERSISTENT,
    TOTAL
};

static uint64_t statistic(tutti_comm *comm, enum statistic which)
{
    uint64_t value;
    CHECK_OK(ncclCommMemStats(comm, (int)which, &value));
    return value;
}

static void issue_calls(const struct rank *rank, int32_t *buffer)
{
    CHECK_OK(
        tutti_all_reduce(rank->comm, buffer, buffer, SMALL, TUTTI_INT32, TUTTI_SUM, rank->stream));
    CHECK_OK(tutti_broadcast(rank->comm, buffer + SMALL, buffer + SMALL, LARGE, TUTTI_INT32, 0,
                             rank->stream));
}

/* The work is still in flight at each suspend. A broadcast uses multicast wherever there is any. */
static void cycles_body(struct rank *rank)
{
    int32_t *buffer = buffer_allocate(rank, (SMALL + LARGE) * sizeof *buffer);
    int cycles = *(const int *)rank->argument;
    CUgraphExec graph = NULL;
    if (rank->device >= 0) {
        capture_begin(rank);
        issue_calls(rank, buffer);
        graph = capture_end(rank);
    }
    for (int cycle = 0; cycle <= cycles; cycle++) {
        ramp_write(rank, buffer, SMALL + LARGE, cycle, rank->number == 0 ? 1 : 0);
        if (graph != NULL) {
            CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        } else {
            issue_calls(rank, buffer);
        }
        CHECK_OK(cycle < cycles ? ncclCommSuspend(rank->comm, SUSPEND_MEMORY) : TUTTI_OK);
        CHECK(ramp_matches(rank, buffer, SMALL, cycle * rank->ranks, 1));
        CHECK(ramp_matches(rank, buffer + SMALL, LARGE, cycle + SMALL, 1));
        CHECK_OK(cycle < cycles ? ncclCommResume(rank->comm) : TUTTI_OK);
    }
    CHECK(comm_property(rank->comm, TUTTI_MULTICAST) == 0 ||
          comm_tally(rank->comm, TUTTI_STAGED_MULTICAST) == (uint64_t)cycles + 1);
    if (graph != NULL) {
        CHECK_CUDA(cuGraphExecDestroy, graph);
    }
    buffer_free(rank, buffer);
}

TEST(a_graph_replays_after_each_of_100_cycles)
{
    job_run((struct job){.ranks = 3,
                         .body = cycles_body,
                         .argument = &(int){100},
                         .settings = {"TUTTI_HEAP_BYTES=8M"}});
}

TEST(other_layouts_come_back_too)
{
    job_run((struct job){.ranks = 1, .body = cycles_body, .argument = &(int){3}});
    job_run((struct job){.nodes = "aab", .body = cycles_body, .argument = &(int){3}});
    job_run((struct job){.ranks = 2,
                         .body = cycles_body,
                         .argument = &(int){3},
                         .settings = {"TUTTI_P2P_DISABLE=1"}});
}

static void message_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 1000, 5 * (1 - rank->number), 1 - rank->number);
    if (rank->number == 0) {
        CHECK_OK(tutti_send(rank->comm, buffer, 1000, TUTTI_INT32, 1, rank->stream));
        CHECK_OK(tutti_signal(rank->comm, 1, 3, rank->stream));
    }
    CHECK_OK(ncclCommSuspend(rank->comm, SUSPEND_MEMORY));
    CHECK_OK(ncclCommResume(rank->comm));
    if (rank->number == 1) {
        CHECK_OK(tutti_receive(rank->comm, buffer, 1000, TUTTI_INT32, 0, rank->stream));
        CHECK_OK(tutti_wait_signal(rank->comm, 0, 3, 1, rank->stream));
    }
    CHECK(ramp_matches(rank, buffer, 1000, 5, 1));
    buffer_free(rank, buffer);
}

TEST(a_message_and_a_signal_that_were_sent_before_arrive_after)
{
    job_run((struct job){.ranks = 2, .body = message_body});
}

static void refusals_body(struct rank *rank)
{
    tutti_comm *child;
    CHECK_STATUS(ncclCommResume(rank->comm), TUTTI_ERROR_USAGE, "is not suspended");
    CHECK_OK(ncclCommSuspend(rank->comm, 0));
    CHECK(statistic(rank->comm, SUSPENDED) == 0);
    CHECK_OK(ncclCommSuspend(rank->comm, SUSPEND_MEMORY));
    CHECK(statistic(rank->comm, SUSPENDED) == 1);
    CHECK_STATUS(ncclCommSuspend(rank->comm, SUSPEND_MEMORY), TUTTI_ERROR_USAGE,
                 "is already suspended");
    CHECK_STATUS(tutti_barrier(rank->comm, rank->stream), TUTTI_ERROR_USAGE,
                 "barrier: the communicator is suspended");
    CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &child));
    check_sum(rank, child, SMALL);
    CHECK_OK(ncclCommSuspend(child, SUSPEND_MEMORY));
    CHECK_OK(ncclCommDestroy(child));
    CHECK_OK(ncclCommResume(rank->comm));
    check_sum(rank, rank->comm, LARGE);
}

TEST(a_call_in_between_is_refused_and_does_no_harm)
{
    job_run((struct job){.ranks = 3, .body = refusals_body, .warning = "is suspended"});
}

/* What the ranks' GPUs have free, for each rank. On a real GPU the ranks may share one. */
static int64_t free_bytes(const struct rank *rank)
{
    size_t available;
    size_t total;
    int gpus;
    CHECK_CUDA(cuDeviceGetCount, &gpus);
    rank_barrier(rank);
    CHECK_CUDA(cuMemGetInfo, &available, &total);
    rank_barrier(rank);
    return (int64_t)available / ((rank->ranks + gpus - 1) / gpus);
}

/* The job's own communicator has already paid for what a context needs once. */
static void memory_body(struct rank *rank)
{
    int64_t before = free_bytes(rank);
    tutti_comm *comm = rank_create_comm(rank, NULL);
    uint64_t total = statistic(comm, TOTAL);
    bool is_alone = rank->ranks == 1;
    CHECK(statistic(comm, SUSPENDABLE) == (is_alone ? 0 : 48 * MIB));
    CHECK(is_alone ? before - free_bytes(rank) <= 2 * MIB : before - free_bytes(rank) >= 48 * MIB);
    CHECK_OK(ncclCommSuspend(comm, SUSPEND_MEMORY));
    CHECK(before - free_bytes(rank) <= 2 * MIB);
    CHECK(statistic(comm, PERSISTENT) < MIB && statistic(comm, TOTAL) == total);
    CHECK_OK(ncclCommResume(comm));
    check_sum(rank, comm, LARGE);
    CHECK_OK(ncclCommDestroy(comm));
}

TEST(memory_is_given_back_and_a_lone_rank_takes_none)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "it measures GPU memory");
    job_run((struct job){.ranks = 3, .body = memory_body});
    job_run((struct job){.ranks = 1, .body = memory_body});
}

/* The machine has 128 multicast objects. */
static void objects_body(struct rank *rank)
{
    tutti_comm *children[130];
    for (size_t index = 0; index < TUTTI_COUNT(children); index++) {
        CHECK_OK(tutti_comm_split(rank->comm, 0, 0, NULL, &children[index]));
        CHECK(comm_property(children[index], TUTTI_MULTICAST) == 1);
        CHECK_OK(ncclCommSuspend(children[index], SUSPEND_MEMORY));
    }
    for (size_t index = 0; index < TUTTI_COUNT(children); index++) {
        CHECK_OK(ncclCommDestroy(children[index]));
    }
}

TEST(the_multicast_object_is_given_back)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR && sim_has_switch(), "it needs the simulated HGX");
    job_run((struct job){.ranks = 3, .body = objects_body, .settings = {"TUTTI_HEAP_BYTES=4M"}});
}

/* Makes one rank's first, second and later driver call fail, until the function has none left. The
 * library gets over some failures, and `undo` then restores the state. */
static void fail_each_call(const struct rank *rank, int failing,
                           tutti_status (*function)(tutti_comm *),
                           tutti_status (*undo)(tutti_comm *))
{
    struct sim_control *sim = driver_symbol("sim_control");
    int64_t was_suspended = comm_property(rank->comm, TUTTI_SUSPENDED);
    int failures = 0;
    for (long call = 1;; call++) {
        CHECK(comm_property(rank->comm, TUTTI_SUSPENDED) == was_suspended);
        sim->fail_in = rank->number == failing ? call : 0;
        bool has_failed = function(rank->comm) != TUTTI_OK;
        bool has_no_more = atomic_exchange(&sim->fail_in, 0) > 0;
        CHECK(rank_lowest(rank, has_failed) == rank_highest(rank, has_failed));
        failures += has_failed;
        if (rank_highest(rank, has_no_more)) {
            CHECK(failures > 0 && !has_failed);
            return;
        }
        CHECK_OK(has_failed ? TUTTI_OK : undo(rank->comm));
    }
}

static void failures_body(struct rank *rank)
{
    for (int failing = 0; failing < 2; failing++) {
        fail_each_call(rank, failing, tutti_comm_suspend, tutti_comm_resume);
        fail_each_call(rank, failing, tutti_comm_resume, tutti_comm_suspend);
        check_sum(rank, rank->comm, LARGE);
    }
}

TEST(a_failure_leaves_all_ranks_as_they_were)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only the simulated driver fails on request");
    job_run((struct job){
        .ranks = 3, .body = failures_body, .warning = "resume: ", .may_warn = {"suspend: "}});
}

static void one_thread_body(struct rank *rank)
{
    tutti_comm *comms[2];
    int gpus = 1;
    if (rank->device >= 0) {
        CHECK_CUDA(cuDeviceGetCount, &gpus);
    }
    CHECK_OK(ncclCommInitAll(comms, 2, (int[]){0, 1 % gpus}));
    for (int suspends = 1; suspends >= 0; suspends--) {
        CHECK_OK(ncclGroupStart());
        for (int index = 0; index < 2; index++) {
            CHECK_OK(suspends ? ncclCommSuspend(comms[index], SUSPEND_MEMORY)
                              : ncclCommResume(comms[index]));
        }
        CHECK_OK(ncclGroupEnd());
        CHECK(statistic(comms[0], SUSPENDED) == (uint64_t)suspends &&
              statistic(comms[1], SUSPENDED) == (uint64_t)suspends);
    }
    CHECK_OK(ncclCommDestroy(comms[0]));
    CHECK_OK(ncclCommDestroy(comms[1]));
}

TEST(one_thread_suspends_its_ranks_in_a_group)
{
    job_run((struct job){.ranks = 1, .body = one_thread_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(a_graph_replays_after_each_of_100_cycles),
          cmocka_unit_test(other_layouts_come_back_too),
          cmocka_unit_test(a_message_and_a_signal_that_were_sent_before_arrive_after),
          cmocka_unit_test(a_call_in_between_is_refused_and_does_no_harm),
          cmocka_unit_test(memory_is_given_back_and_a_lone_rank_takes_none),
          cmocka_unit_test(the_multicast_object_is_given_back),
          cmocka_unit_test(a_failure_leaves_all_ranks_as_they_were),
          cmocka_unit_test(one_thread_suspends_its_ranks_in_a_group))
