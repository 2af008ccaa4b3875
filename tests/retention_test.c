/* Windows, overlaps and polling last as long as some launch or graph needs them, and no longer. */
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/sim/control.h"
#include "tests/support/memory.h"

enum {
    BYTES = 32 << 20,
    COUNT = 1 << 18,
    ROUNDS = 20
};

/* Grows by about one for each window or overlap that is held. */
static long held(void)
{
    size_t spare;
    size_t total;
    if (getenv("SIM_MACHINE") != NULL) {
        return ((struct sim_control *)driver_symbol("sim_control"))->objects;
    }
    CHECK_OTHER_CUDA(cuMemGetInfo, &spare, &total);
    return (long)((total - spare) / BYTES);
}

static void sum(const struct rank *rank, void *buffer, size_t count)
{
    CHECK_OK(
        tutti_all_reduce(rank->comm, buffer, buffer, count, TUTTI_INT32, TUTTI_SUM, rank->stream));
}

static CUgraphExec capture_sum(const struct rank *rank, void *buffer, size_t count)
{
    capture_begin(rank);
    sum(rank, buffer, count);
    return capture_end(rank);
}

static void unrelated_graph_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 16, 0, 0);
    CUgraphExec graph = capture_sum(rank, buffer, 16);
    rank_barrier(rank);
    long before = held();
    for (int round = 0; round < ROUNDS; round++) {
        tutti_overlap *overlap;
        tutti_window *window;
        void *memory;
        CHECK_OK(tutti_memory_allocate(&memory, BYTES));
        CHECK_OK(tutti_window_register(rank->comm, memory, BYTES, &window));
        CHECK_OK(tutti_overlap_create(rank->comm, BYTES, &overlap));
        check_sum_in(rank, rank->comm, memory, COUNT);
        CHECK_OK(tutti_overlap_destroy(rank->comm, overlap));
        CHECK_OK(tutti_window_deregister(rank->comm, window));
        CHECK_OK(tutti_memory_free(memory));
    }
    CHECK_EVENTUALLY(held() < before + ROUNDS / 4);
    CHECK_CUDA(cuGraphExecDestroy, graph);
    buffer_free(rank, buffer);
}

static void own_graph_body(struct rank *rank)
{
    tutti_window *window;
    void *memory;
    CHECK_OK(tutti_memory_allocate(&memory, BYTES));
    CHECK_OK(tutti_window_register(rank->comm, memory, BYTES, &window));
    CUgraphExec graph = capture_sum(rank, memory, COUNT);
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    tutti_sleep(0.3);
    ramp_write(rank, memory, COUNT, 1, 1);
    CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
    CHECK(ramp_matches(rank, memory, COUNT, 2, 2) && comm_tally(rank->comm, TUTTI_DIRECT) == 1);
    CHECK_CUDA(cuGraphExecDestroy, graph);
    CHECK_OK(tutti_memory_free(memory));
}

/* Rank 0 stays one call ahead of rank 1, so its communicator is never idle. */
static void busy_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 16, 0, 0);
    tutti_window *window;
    void *memory;
    CHECK_OK(tutti_memory_allocate(&memory, BYTES));
    CHECK_OK(tutti_window_register(rank->comm, memory, BYTES, &window));
    if (rank->number == 0) {
        sum(rank, buffer, 16);
    }
    long before = held();
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    for (int call = 0; rank_highest(rank, rank->number == 0 && held() >= before); call++) {
        CHECK(call < 500);
        tutti_sleep(0.01 * (1 + rank->number));
        sum(rank, buffer, 16);
    }
    if (rank->number == 1) {
        sum(rank, buffer, 16);
    }
    rank_synchronize(rank);
    CHECK_OK(tutti_memory_free(memory));
    buffer_free(rank, buffer);
}

static long sleeps_in_half_a_second(void)
{
    struct rusage before;
    struct rusage after;
    getrusage(RUSAGE_SELF, &before);
    tutti_sleep(0.5);
    getrusage(RUSAGE_SELF, &after);
    return after.ru_nvcsw - before.ru_nvcsw;
}

/* A courier that polls sleeps for at most 1 ms at a time. */
static void couriers_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, 16, 0, 0);
    CUgraphExec graph = capture_sum(rank, buffer, 16);
    CHECK_EVENTUALLY(sleeps_in_half_a_second() > 200);
    CHECK_CUDA(cuGraphExecDestroy, graph);
    CHECK_EVENTUALLY(sleeps_in_half_a_second() < 100);
    check_sum_in(rank, rank->comm, buffer, 16);
    buffer_free(rank, buffer);
}

TEST(a_graph_keeps_no_window_or_overlap_that_it_does_not_use)
{
    job_run((struct job){2, .body = unrelated_graph_body});
}

TEST(a_graph_keeps_the_windows_that_it_uses)
{
    job_run((struct job){2, own_graph_body, .settings = {"TUTTI_PROTOCOL=direct"}});
}

TEST(a_communicator_that_is_never_idle_still_frees_its_windows)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "a real driver unmaps only between kernels");
    job_run((struct job){2, .body = busy_body});
}

TEST(couriers_stop_polling_when_the_graphs_are_gone)
{
    job_run((struct job){.body = couriers_body, .nodes = "ab"});
}

TEST_MAIN(cmocka_unit_test(a_graph_keeps_no_window_or_overlap_that_it_does_not_use),
          cmocka_unit_test(a_graph_keeps_the_windows_that_it_uses),
          cmocka_unit_test(a_communicator_that_is_never_idle_still_frees_its_windows),
          cmocka_unit_test(couriers_stop_polling_when_the_graphs_are_gone))
