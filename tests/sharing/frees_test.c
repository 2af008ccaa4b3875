/* Memory that peers have mapped can be freed at any time: nothing stale is used, no free hangs, and
 * the memory really comes back. The ranks of a real GPU share its memory, so only rank 0 measures
 * it, while the others leave theirs alone. */
#include <stdlib.h>

#include "tests/sharing/allocators.h"
#include "tests/sim/control.h"
#include "tests/support/faults.h"

#define NEEDS_A_GPU() SKIP_UNLESS(test_backend() != ON_HOST, "only GPU memory is shared")
#define NEEDS_THE_SIMULATOR() \
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "it needs a GPU with little memory")
#define SMALL_GPUS "SIM_GPU_BYTES=134217728", "TUTTI_HEAP_BYTES=4M"

static const enum allocator allocators[] = {BY_MALLOC, BY_PIECES};

static void run_with_each_allocator(struct job job)
{
    for (size_t index = 0; index < TUTTI_COUNT(allocators); index++) {
        job.argument = &allocators[index];
        job_run(job);
    }
}

static enum allocator allocator_of(const struct rank *rank)
{
    return *(const enum allocator *)rank->argument;
}

/* Only rank 0 replaces its memory, so its peers' kernels would go on using the old. */
static void reuse_body(struct rank *rank)
{
    struct block block = block_allocate(rank, allocator_of(rank), 2 * MIB);
    for (int round = 0; round < 4; round++) {
        sum_until_direct(rank, block.memory, block.bytes);
        if (rank->number == 0) {
            block_free(&block);
            block = block_allocate(rank, allocator_of(rank), 2 * MIB);
        }
    }
    block_free(&block);
}

TEST(an_address_that_is_used_again_is_mapped_again)
{
    NEEDS_A_GPU();
    run_with_each_allocator((struct job){3, reuse_body, .settings = {SMALL_GPUS}});
    run_with_each_allocator((struct job){3, reuse_body, .threads = true});
}

/* A graph is captured before anything is mapped, and never again. */
static void remap_body(struct rank *rank)
{
    struct block block = block_allocate(rank, BY_PIECES, 3 * PIECE_BYTES);
    CUgraphExec graph = capture_sum(rank, block.memory, block.bytes);
    for (int round = 0; round < 3 * rank->ranks; round++) {
        REPEAT_UNTIL(rank, replay_goes_direct(rank, graph, block.memory, block.bytes));
        if (rank->number == round % rank->ranks) {
            size_t offset = (size_t)(round / rank->ranks) * PIECE_BYTES;
            pieces_unmap(&block, offset, PIECE_BYTES);
            CHECK(pieces_map(rank, &block, offset, PIECE_BYTES));
        }
    }
    CHECK_CUDA(cuGraphExecDestroy, graph);
    block_free(&block);
}

TEST(a_graph_follows_memory_that_is_mapped_anew)
{
    NEEDS_A_GPU();
    job_run((struct job){2, remap_body, .settings = {SMALL_GPUS}});
    job_run((struct job){2, remap_body, .settings = {"NCCL_GRAPH_MIXING_SUPPORT=0"}});
}

static void growth_body(struct rank *rank)
{
    struct block block = block_allocate(rank, BY_PIECES, PIECE_BYTES);
    sum_until_direct(rank, block.memory, block.bytes);
    for (int round = 0; round < 3; round++) {
        CHECK(pieces_map(rank, &block, PIECE_BYTES, 3 * PIECE_BYTES));
        sum_until_direct(rank, block.memory + MIB / 4, 3 * PIECE_BYTES);
        pieces_unmap(&block, PIECE_BYTES, 3 * PIECE_BYTES);
        CHECK(sum_goes_direct(rank, block.memory, block.bytes));
    }
    block_free(&block);
}

TEST(a_segment_may_grow_and_shrink)
{
    NEEDS_A_GPU();
    job_run((struct job){3, .body = growth_body});
}

static void idle_peer_body(struct rank *rank)
{
    struct block block = block_allocate(rank, allocator_of(rank), 32 * MIB);
    sum_until_direct(rank, block.memory, block.bytes);
    if (rank->number == 0) {
        size_t before = gpu_free_bytes();
        block_free(&block);
        CHECK_EVENTUALLY(gpu_free_bytes() >= before + block.bytes);
    }
    rank_barrier(rank);
    if (rank->number != 0) {
        block_free(&block);
    }
}

TEST(memory_comes_back_while_the_peers_are_idle)
{
    NEEDS_A_GPU();
    run_with_each_allocator((struct job){3, idle_peer_body, .settings = {SMALL_GPUS}});
}

static void issue_small_sum(const struct rank *rank, int32_t *memory)
{
    CHECK_OK(tutti_all_reduce(rank->comm, memory, memory, 4, TUTTI_INT32, TUTTI_SUM, rank->stream));
}

/* Rank 0 runs out of memory, empties its cache and tries again, as PyTorch does. All the while rank
 * 1 waits for it in the next collective, and makes one more launch before rank 0 can go on. */
static void waiting_peer_body(struct rank *rank)
{
    enum allocator allocator = allocator_of(rank);
    int32_t *small = ramp_allocate(rank, 4, 1, 0);
    struct block cached = block_allocate(rank, allocator, 48 * MIB);
    struct block wanted = {0};
    struct block unshared;
    size_t bytes = allocator == BY_PIECES ? 100 * MIB : 48 * MIB;
    sum_until_direct(rank, cached.memory, cached.bytes);
    if (rank->number == 1) {
        issue_small_sum(rank, small);
    }
    rank_barrier(rank);
    if (rank->number == 0) {
        unshared = block_allocate(rank, allocator, allocator == BY_PIECES ? 2 * MIB : 26 * MIB);
        CHECK(!block_try(rank, allocator, 100 * MIB, &wanted));
        block_free(&cached);
        block_free(&unshared);
        CHECK(block_try(rank, allocator, bytes, &wanted));
    }
    rank_barrier(rank);
    if (rank->number == 1) {
        issue_small_sum(rank, small);
    }
    rank_barrier(rank);
    for (int call = 0; call < 2 && rank->number == 0; call++) {
        issue_small_sum(rank, small);
    }
    CHECK(ramp_matches(rank, small, 4, 4, 0));
    block_free(rank->number == 0 ? &wanted : &cached);
    CHECK_EVENTUALLY(gpu_free_bytes() >= 120 * MIB);
    rank_barrier(rank);
    buffer_free(rank, small);
}

TEST(running_out_of_memory_while_a_peer_waits_in_the_next_collective)
{
    NEEDS_THE_SIMULATOR();
    run_with_each_allocator((struct job){2, waiting_peer_body, .settings = {SMALL_GPUS}});
}

/* Rank 1's kernel waits for rank 2, which is only late. */
static void held_up_body(struct rank *rank)
{
    int32_t *small = ramp_allocate(rank, 4, 1, 0);
    struct block block = block_allocate(rank, BY_MALLOC, 48 * MIB);
    sum_until_direct(rank, block.memory, block.bytes);
    if (rank->number == 1) {
        CHECK_OK(tutti_receive(rank->comm, small, 4, TUTTI_INT32, 2, rank->stream));
    }
    rank_barrier(rank);
    if (rank->number == 0) {
        block_free(&block);
    }
    rank_barrier(rank);
    if (rank->number == 0) {
        block = block_allocate(rank, BY_MALLOC, 100 * MIB);
    } else if (rank->number == 2) {
        tutti_sleep(0.3);
        CHECK_OK(tutti_send(rank->comm, small, 4, TUTTI_INT32, 1, rank->stream));
    }
    rank_barrier(rank);
    block_free(&block);
    buffer_free(rank, small);
}

TEST(an_allocation_waits_for_a_free_that_is_held_up)
{
    NEEDS_THE_SIMULATOR();
    job_run((struct job){3, held_up_body, .settings = {SMALL_GPUS}});
}

static void budget_body(struct rank *rank)
{
    const struct sim_control *sim = driver_symbol("sim_control");
    struct block block = block_allocate(rank, BY_MALLOC, 32 * MIB);
    CUgraphExec graph = capture_sum(rank, block.memory, MIB);
    struct block ballast = {0};
    REPEAT_UNTIL(rank, replay_goes_direct(rank, graph, block.memory, MIB));
    long objects = sim->objects;
    rank_barrier(rank);
    if (rank->number == 0) {
        ballast = block_allocate(rank, BY_MALLOC, 70 * MIB);
    }
    REPEAT_UNTIL(rank, !replay_goes_direct(rank, graph, block.memory, MIB));
    CHECK_EVENTUALLY(sim->objects == objects - (rank->number != 0));
    CHECK(!sum_goes_direct(rank, block.memory, MIB));
    if (rank->number == 0) {
        block_free(&ballast);
    }
    REPEAT_UNTIL(rank, replay_goes_direct(rank, graph, block.memory, MIB));
    CHECK_CUDA(cuGraphExecDestroy, graph);
    block_free(&block);
}

TEST(malloc_memory_is_shared_only_while_as_much_is_free)
{
    NEEDS_THE_SIMULATOR();
    job_run((struct job){2, budget_body, .settings = {SMALL_GPUS, "NCCL_DEBUG=INFO"}});
    assert_int_equal(job_log_count("with too little memory free to share it"), 1);
}

/* The free is issued while the call that uses the memory still waits for rank 1. */
static void in_flight_body(struct rank *rank)
{
    bool is_async = *(const bool *)rank->argument;
    struct block input = block_allocate(rank, BY_MALLOC, 2 * MIB);
    struct block output = block_allocate(rank, BY_MALLOC, 2 * MIB);
    size_t count = input.bytes / sizeof(int32_t);
    sum_until_direct(rank, input.memory, input.bytes);
    sum_until_direct(rank, output.memory, output.bytes);
    ramp_write(rank, input.memory, count, rank->number, 5);
    tutti_sleep(rank->number == 1 ? 0.3 : 0);
    CHECK_OK(tutti_all_reduce(rank->comm, input.memory, output.memory, count, TUTTI_INT32,
                              TUTTI_SUM, rank->stream));
    if (is_async) {
        CHECK_OTHER_CUDA(cuMemFreeAsync, (CUdeviceptr)input.memory, rank->stream);
    } else {
        block_free(&input);
        CHECK(tutti_cuda.cuStreamQuery(rank->stream) == CUDA_SUCCESS);
    }
    CHECK(ramp_matches(rank, output.memory, count, 1, 10));
    block_free(&output);
    CHECK_EVENTUALLY(gpu_free_bytes() >= 120 * MIB);
    rank_barrier(rank);
}

TEST(a_free_waits_for_the_calls_that_use_the_memory)
{
    static const bool is_async[] = {false, true};
    NEEDS_A_GPU();
    for (size_t index = 0; index < TUTTI_COUNT(is_async); index++) {
        job_run((struct job){2, in_flight_body, &is_async[index], .settings = {SMALL_GPUS}});
    }
}

/* PyTorch empties its cache just before it captures, so a peer's free often comes during a capture.
 */
static void capture_body(struct rank *rank)
{
    int32_t *small = ramp_allocate(rank, 4, 1, 0);
    struct block block = block_allocate(rank, allocator_of(rank), 32 * MIB);
    sum_until_direct(rank, block.memory, block.bytes);
    if (rank->number == 1) {
        CHECK_CUDA(cuStreamBeginCapture, rank->stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    }
    rank_barrier(rank);
    if (rank->number == 0) {
        size_t before = gpu_free_bytes();
        block_free(&block);
        CHECK_EVENTUALLY(gpu_free_bytes() >= before + block.bytes);
    }
    rank_barrier(rank);
    issue_small_sum(rank, small);
    if (rank->number == 1) {
        CUgraphExec graph = capture_end(rank);
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        rank_synchronize(rank);
        CHECK_CUDA(cuGraphExecDestroy, graph);
        block_free(&block);
    }
    CHECK(ramp_matches(rank, small, 4, 2, 0));
    buffer_free(rank, small);
}

TEST(a_free_does_not_spoil_a_peers_capture)
{
    NEEDS_A_GPU();
    run_with_each_allocator((struct job){2, capture_body, .settings = {SMALL_GPUS}});
}

/* Just as rank 1's cache is about to close memory, its program replays a graph whose kernel waits,
 * and then makes a launch that rank 0 waits for on its host. */
static void replay_body(struct rank *rank)
{
    struct sim_control *sim = driver_symbol("sim_control");
    int32_t *small = ramp_allocate(rank, 4, 1, 0);
    CUgraphExec graph = capture_sum(rank, small, 4 * sizeof *small);
    struct block block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    sum_until_direct(rank, block.memory, block.bytes);
    sim->delays_next_close = rank->number == 1;
    rank_barrier(rank);
    if (rank->number == 0) {
        block_free(&block);
        rank_barrier(rank);
    }
    CHECK_EVENTUALLY(!sim->delays_next_close);
    CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
    issue_small_sum(rank, small);
    if (rank->number == 1) {
        rank_barrier(rank);
        block_free(&block);
    }
    CHECK(ramp_matches(rank, small, 4, 4, 0));
    CHECK_CUDA(cuGraphExecDestroy, graph);
    buffer_free(rank, small);
}

TEST(a_free_does_not_deadlock_with_a_peers_replay)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only the simulated driver can delay a close");
    job_run((struct job){2, replay_body, .settings = {SMALL_GPUS}});
}

static void export_body(struct rank *rank)
{
    struct sim_control *sim = driver_symbol("sim_control");
    struct block block = block_allocate(rank, BY_PIECES, PIECE_BYTES);
    sim->delays_next_export = true;
    CHECK_OK(tutti_all_reduce(rank->comm, block.memory, block.memory, block.bytes / 4, TUTTI_INT32,
                              TUTTI_SUM, rank->stream));
    rank_synchronize(rank);
    CHECK_EVENTUALLY(!sim->delays_next_export);
    block_free(&block);
    rank_barrier(rank);
}

TEST(memory_is_not_unmapped_while_it_is_being_exported)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only the simulated driver can delay an export");
    job_run((struct job){2, export_body, .settings = {SMALL_GPUS}});
}

static struct rank exiting_rank;
static struct block exiting_block;

static void sum_at_exit(void)
{
    block_free(&exiting_block);
    exiting_block = block_allocate(&exiting_rank, BY_PIECES, 2 * MIB);
    CHECK(!sum_goes_direct(&exiting_rank, exiting_block.memory, exiting_block.bytes));
}

/* This handler is older than the library's, and so runs when the cache's thread has ended. */
static void exit_body(struct rank *rank)
{
    allow_driver_leaks();
    atexit(sum_at_exit);
    exiting_rank = *rank;
    exiting_rank.comm = rank_create_comm(rank, NULL);
    exiting_block = block_allocate(rank, BY_PIECES, 2 * MIB);
    sum_until_direct(&exiting_rank, exiting_block.memory, exiting_block.bytes);
    exit(0);
}

TEST(a_free_in_an_exit_handler_is_seen_too)
{
    NEEDS_A_GPU();
    job_run((struct job){2, exit_body, .bare = true});
}

/* Rank 1 dies with its offer out, and rank 0's kernel finds that offer only later. */
static void death_body(struct rank *rank)
{
    struct block block = block_allocate(rank, allocator_of(rank), 32 * MIB);
    CUgraphExec graph = capture_sum(rank, block.memory, MIB);
    REPEAT_UNTIL(rank, replay_goes_direct(rank, graph, block.memory, MIB));
    sum_until_direct(rank, block.memory, block.bytes);
    ramp_write(rank, block.memory, MIB / sizeof(int32_t), rank->number + 1, 1);
    if (rank->number == 1) {
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        tutti_sleep(0.2);
        rank_die(rank);
    }
    if (test_backend() == ON_SIMULATOR) {
        ((struct sim_control *)driver_symbol("sim_control"))->has_dead_peer = true;
    }
    tutti_sleep(1);
    CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
    rank_synchronize(rank);
    if (test_backend() != ON_SIMULATOR && tutti_comm_status(rank->comm) == TUTTI_OK) {
        /* The dead rank's child keeps its GPU context alive, so its kernel has done its part. */
        CHECK(ramp_matches(rank, block.memory, MIB / sizeof(int32_t), 3, 2));
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        rank_synchronize(rank);
    }
    CHECK_STATUS(tutti_comm_status(rank->comm), TUTTI_ERROR_REMOTE, "exited or was killed");
    size_t before = gpu_free_bytes();
    block_free(&block);
    CHECK_EVENTUALLY(gpu_free_bytes() >= before + block.bytes);
    CHECK_CUDA(cuGraphExecDestroy, graph);
    rank_give_up(rank);
}

TEST(a_peer_that_dies_keeps_no_memory_and_causes_no_fault)
{
    NEEDS_A_GPU();
    SKIP_UNDER_MPS();
    run_with_each_allocator((struct job){2, death_body, .settings = {SMALL_GPUS}, .doomed = 2,
                                         .warning = "exited or was killed"});
}

/* With the communicators the mappings go too, although the memory stays. */
static void end_body(struct rank *rank)
{
    struct block block = block_allocate(rank, allocator_of(rank), 4 * MIB);
    const struct sim_control *sim = driver_symbol("sim_control");
    long objects = sim->objects;
    int threads = count_entries("/proc/self/task");
    for (int round = 0; round < 3; round++) {
        rank->comm = rank_create_comm(rank, NULL);
        sum_until_direct(rank, block.memory, block.bytes);
        CHECK_OK(tutti_comm_destroy(rank->comm));
    }
    rank->comm = NULL;
    CHECK_EVENTUALLY(sim->objects == objects && count_entries("/proc/self/task") <= threads);
    block_free(&block);
}

TEST(nothing_stays_mapped_after_the_last_communicator)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only the simulated driver counts");
    SKIP_UNLESS(!IS_SANITIZED, "a sanitizer has threads of its own");
    run_with_each_allocator((struct job){3, end_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(an_address_that_is_used_again_is_mapped_again),
          cmocka_unit_test(a_graph_follows_memory_that_is_mapped_anew),
          cmocka_unit_test(a_segment_may_grow_and_shrink),
          cmocka_unit_test(memory_comes_back_while_the_peers_are_idle),
          cmocka_unit_test(running_out_of_memory_while_a_peer_waits_in_the_next_collective),
          cmocka_unit_test(an_allocation_waits_for_a_free_that_is_held_up),
          cmocka_unit_test(malloc_memory_is_shared_only_while_as_much_is_free),
          cmocka_unit_test(a_free_waits_for_the_calls_that_use_the_memory),
          cmocka_unit_test(a_free_does_not_spoil_a_peers_capture),
          cmocka_unit_test(a_free_does_not_deadlock_with_a_peers_replay),
          cmocka_unit_test(memory_is_not_unmapped_while_it_is_being_exported),
          cmocka_unit_test(a_free_in_an_exit_handler_is_seen_too),
          cmocka_unit_test(a_peer_that_dies_keeps_no_memory_and_causes_no_fault),
          cmocka_unit_test(nothing_stays_mapped_after_the_last_communicator))
