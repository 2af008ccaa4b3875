/* Work that is in flight at a destroy is finished, whatever the process does next. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/nccl/calls.h"

enum {
    COUNT = 1 << 18
};

#define LATE_SECONDS 0.7

static void sum(const struct rank *rank, tutti_comm *comm, int32_t *buffer)
{
    CHECK_OK(ncclAllReduce(buffer, buffer, COUNT, TUTTI_INT32, TUTTI_SUM, comm, rank->stream));
}

/* The caller takes the communicator over. Rank 1 issues its call that much later. */
static tutti_comm *start_sum(struct rank *rank, int32_t *buffer, double lateness)
{
    tutti_comm *comm = rank->comm;
    rank->comm = NULL;
    ramp_write(rank, buffer, COUNT, 1, 1);
    rank_barrier(rank);
    tutti_sleep(lateness * rank->number);
    sum(rank, comm, buffer);
    return comm;
}

static void check_has_summed(const struct rank *rank, const int32_t *buffer)
{
    CHECK_OTHER_CUDA(cuStreamQuery, rank->stream);
    CHECK(ramp_matches(rank, buffer, COUNT, 2, 2));
}

static void read_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 0, 0);
    CHECK_OK(ncclCommDestroy(start_sum(rank, buffer, LATE_SECONDS)));
    check_has_summed(rank, buffer);
    rank_barrier(rank);
    buffer_free(rank, buffer);
}

static void grouped_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 0, 0);
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclCommDestroy(start_sum(rank, buffer, LATE_SECONDS)));
    CHECK_OK(ncclGroupEnd());
    check_has_summed(rank, buffer);
    buffer_free(rank, buffer);
}

static void nonblocking_body(struct rank *rank)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    tutti_id id = rank_share_id(rank);
    config.nonblocking = 1;
    tutti_comm_create(&rank->comm, &id, rank->number, rank->ranks, &config);
    CHECK_OK(comm_await(rank->comm));
    read_body(rank);
}

static void free_body(struct rank *rank)
{
    void *memory;
    CHECK_OK(tutti_memory_allocate(&memory, COUNT * sizeof(int32_t)));
    CHECK_OK(tutti_comm_destroy(start_sum(rank, memory, LATE_SECONDS)));
    CHECK_OK(tutti_memory_free(memory));
    CHECK_OTHER_CUDA(cuStreamQuery, rank->stream);
}

/* The argument says whether to leave by _exit. If not, the peer is 7 s late, which is longer
 * than any fixed wait in the library's exit path. */
static void exit_body(struct rank *rank)
{
    bool is_abrupt = rank->argument != NULL;
    int32_t *buffer = ramp_allocate(rank, COUNT, 0, 0);
    tutti_comm *comm = start_sum(rank, buffer, is_abrupt ? LATE_SECONDS : 7);
    if (rank->number == 1) {
        rank->comm = comm;
        CHECK(ramp_matches(rank, buffer, COUNT, 2, 2));
        buffer_free(rank, buffer);
    } else if (is_abrupt) {
        CHECK_OK(ncclCommDestroy(comm));
        _exit(0);
    } else {
        CHECK_OK(tutti_comm_destroy(comm));
    }
}

/* Each rank has work in flight that the other will never join. */
static void crossed_exit_body(struct rank *rank)
{
    tutti_comm *comms[] = {rank_create_comm(rank, NULL), rank_create_comm(rank, NULL)};
    sum(rank, comms[rank->number], ramp_allocate(rank, COUNT, 1, 1));
    CHECK_OK(tutti_comm_destroy(comms[rank->number]));
    CHECK_OK(tutti_comm_status(comms[1 - rank->number]));
    rank_barrier(rank);
    allow_driver_leaks();
}

static void graph_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    tutti_comm *comm = rank_create_comm(rank, NULL);
    capture_begin(rank);
    sum(rank, comm, buffer);
    CUgraphExec graph = capture_end(rank);
    tutti_sleep(LATE_SECONDS * rank->number);
    CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
    CHECK_OK(ncclCommDestroy(comm));
    rank_barrier(rank);
    CHECK(ramp_matches(rank, buffer, COUNT, 2, 2));
    CHECK_CUDA(cuGraphExecDestroy, graph);
    buffer_free(rank, buffer);
    allow_driver_leaks(); /* the process may exit before the driver has let go of the graph */
}

static void one_thread_body(struct rank *rank)
{
    struct rank ranks[2] = {*rank, *rank};
    tutti_comm *comms[2];
    int32_t *buffers[2];
    CHECK_OK(ncclCommInitAll(comms, 2, (int[]){0, 0}));
    CHECK_CUDA(cuStreamCreate, &ranks[1].stream, CU_STREAM_NON_BLOCKING);
    for (int index = 0; index < 2; index++) {
        buffers[index] = ramp_allocate(&ranks[index], COUNT, 1, 1);
    }
    for (int index = 0; index < 2; index++) {
        sum(&ranks[index], comms[index], buffers[index]);
        CHECK_OK(ncclCommDestroy(comms[index]));
    }
    for (int index = 0; index < 2; index++) {
        check_has_summed(&ranks[index], buffers[index]);
        buffer_free(rank, buffers[index]);
    }
    CHECK_CUDA(cuStreamDestroy, ranks[1].stream);
}

enum ending {
    BY_ABORT,
    BY_PEER,
    BY_TIMEOUT
};

static void *abort_later(void *comm)
{
    tutti_sleep(LATE_SECONDS);
    CHECK_OK(ncclCommAbort(comm));
    return NULL;
}

/* Rank 1 never joins the sum. */
static void ending_body(struct rank *rank)
{
    enum ending ending = *(const enum ending *)rank->argument;
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    tutti_comm *comm = rank_create_comm(rank, NULL);
    pthread_t thread;
    if (rank->number == 1) {
        ending == BY_PEER ? tutti_sleep(LATE_SECONDS) : rank_barrier(rank);
        CHECK_OK(ncclCommDestroy(comm));
        buffer_free(rank, buffer);
        return;
    }
    sum(rank, comm, buffer);
    if (ending == BY_ABORT) {
        CHECK(pthread_create(&thread, NULL, abort_later, comm) == 0);
        CHECK_OK(ncclCommDestroy(comm));
        pthread_join(thread, NULL);
    } else if (ending == BY_PEER) {
        CHECK_STATUS(ncclCommDestroy(comm), TUTTI_ERROR_REMOTE, "destroyed its communicator");
    } else {
        CHECK_STATUS(ncclCommDestroy(comm), TUTTI_ERROR_TIMEOUT, "TUTTI_TIMEOUT");
    }
    CHECK(buffer_holds_byte(rank, buffer, 0xff, COUNT * sizeof *buffer));
    buffer_free(rank, buffer);
    if (ending != BY_PEER) {
        rank_barrier(rank);
    }
}

static void death_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    tutti_comm *comm = rank_create_comm(rank, NULL);
    if (rank->number == 1) {
        tutti_sleep(LATE_SECONDS);
        rank_die(rank);
    }
    sum(rank, comm, buffer);
    CHECK_STATUS(ncclCommDestroy(comm), TUTTI_ERROR_REMOTE, "rank 1 (pid");
    buffer_free(rank, buffer);
}

TEST(the_result_is_there_after_destroy)
{
    job_run((struct job){2, .body = read_body});
    job_run((struct job){2, read_body, .threads = true});
    job_run((struct job){.body = read_body, .nodes = "ab"});
    job_run((struct job){2, .body = grouped_body});
    job_run((struct job){2, nonblocking_body, .bare = true});
}

TEST(a_free_waits_for_a_destroyed_communicator)
{
    job_run((struct job){2, .body = free_body});
}

TEST(a_process_that_leaves_does_not_fail_a_late_peer)
{
    job_run((struct job){2, .body = exit_body});
    job_run((struct job){2, exit_body, .argument = "abrupt"});
    job_run((struct job){.body = exit_body, .argument = "abrupt", .nodes = "ab"});
}

TEST(processes_that_wait_for_each_other_still_exit)
{
    job_run((struct job){2, crossed_exit_body, .bare = true,
                         .may_warn = {"destroyed its communicator", "exited or was killed"}});
}

TEST(destroy_does_not_wait_for_a_graph_to_be_destroyed)
{
    job_run((struct job){2, graph_body, .bare = true});
}

TEST(one_thread_may_destroy_a_rank_before_it_calls_the_next)
{
    job_run((struct job){1, one_thread_body, .bare = true});
}

TEST(an_abort_a_departure_or_the_timeout_ends_the_wait)
{
    job_run((struct job){2, ending_body, &(enum ending){BY_ABORT}, .bare = true,
                         .may_warn = {"the communicator was aborted"}});
    job_run((struct job){2, ending_body, &(enum ending){BY_PEER}, .bare = true,
                         .warning = "destroyed its communicator"});
    job_run((struct job){2,
                         ending_body,
                         &(enum ending){BY_TIMEOUT},
                         {"TUTTI_TIMEOUT=1"},
                         .bare = true,
                         .warning = "has waited 1 s (TUTTI_TIMEOUT)"});
}

TEST(a_killed_peer_ends_the_wait)
{
    SKIP_UNDER_MPS();
    job_run(
        (struct job){2, death_body, .bare = true, .doomed = 2, .warning = "exited or was killed"});
}

TEST_MAIN(cmocka_unit_test(the_result_is_there_after_destroy),
          cmocka_unit_test(a_free_waits_for_a_destroyed_communicator),
          cmocka_unit_test(a_process_that_leaves_does_not_fail_a_late_peer),
          cmocka_unit_test(processes_that_wait_for_each_other_still_exit),
          cmocka_unit_test(destroy_does_not_wait_for_a_graph_to_be_destroyed),
          cmocka_unit_test(one_thread_may_destroy_a_rank_before_it_calls_the_next),
          cmocka_unit_test(an_abort_a_departure_or_the_timeout_ends_the_wait),
          cmocka_unit_test(a_killed_peer_ends_the_wait))
