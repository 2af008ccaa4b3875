/* Large calls on ordinary memory go direct once it has been seen, and say why if they do not. */
#include <stdlib.h>

#include "tests/sharing/allocators.h"
#include "tests/sim/control.h"
#include "tests/support/calls.h"
#include "tests/support/faults.h"

#define NEEDS_A_GPU() SKIP_UNLESS(test_backend() != ON_HOST, "only GPU memory is shared")

static void share_everywhere(const struct rank *rank, const void *memory, size_t bytes)
{
    CHECK_OK(tutti_memory_share(rank->comm, memory, bytes));
    rank_barrier(rank);
}

static void later_calls_body(struct rank *rank)
{
    CHECK(comm_property(rank->comm, TUTTI_SHARES_BUFFERS));
    for (enum allocator allocator = 0; allocator < ALLOCATORS; allocator++) {
        struct block block = block_allocate(rank, allocator, 6 * MIB);
        int32_t *across_pieces = block.memory + (MIB + 4 * (size_t)rank->number) / sizeof(int32_t);
        sum_until_direct(rank, across_pieces, 4 * MIB);
        CHECK(sum_goes_direct(rank, block.memory + MIB / 2, MIB));
        CHECK(!sum_goes_direct(rank, block.memory, MIB - 4));
        block_free(&block);
        rank_barrier(rank);
    }
}

/* On one GPU, packets would take the 1 MiB at which calls become large. */
TEST(later_calls_go_direct_with_either_allocator)
{
    const char *no_packets = "TUTTI_PACKET_BYTES=512K";
    NEEDS_A_GPU();
    job_run((struct job){2, later_calls_body, .settings = {no_packets}});
    job_run((struct job){8, later_calls_body, .settings = {no_packets}});
    job_run((struct job){3, later_calls_body, .threads = true, .settings = {no_packets}});
}

/* A rank that is stopped cannot map anything, but its kernels run. */
static void stopped_peer_body(struct rank *rank)
{
    struct block block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    rank_barrier(rank);
    if (rank->number == 0) {
        rank_stop(2);
    } else {
        tutti_sleep(0.2);
        CHECK_OK(tutti_memory_share(rank->comm, block.memory, block.bytes));
        block_free(&block);
        block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    }
    sum_until_direct(rank, block.memory, block.bytes);
    block_free(&block);
}

TEST(a_stopped_peer_holds_up_no_call)
{
    NEEDS_A_GPU();
    job_run((struct job){2, .body = stopped_peer_body});
}

static void every_collective_body(struct rank *rank)
{
    struct arena arena = arena_open(rank, PLAIN_ARENA, 12 * MIB);
    struct call calls[BARRIER];
    share_everywhere(rank, arena.memory[0], arena.bytes);
    share_everywhere(rank, arena.memory[1], arena.bytes);
    for (enum style style = 0; style < STYLES; style++) {
        for (int index = 0; index < BARRIER; index++) {
            calls[index] = (struct call){index,
                                         TUTTI_BFLOAT16,
                                         TUTTI_SUM,
                                         count_for(index, TUTTI_BFLOAT16, rank->ranks, MIB) + 3,
                                         .root = (index + (int)style) % rank->ranks,
                                         .in_place = style == IN_A_GROUP && index != ALL_TO_ALL,
                                         .misaligned = style == IN_A_GRAPH,
                                         .seed = style + index};
        }
        calls_run(&arena, calls, BARRIER, style);
    }
    CHECK(comm_tally(rank->comm, TUTTI_DIRECT) == 4 * BARRIER);
    CHECK(comm_property(rank->comm, TUTTI_DIRECT_BYTES) > 4 * BARRIER * (int64_t)MIB);
    CHECK(comm_property(rank->comm, TUTTI_STAGED_BYTES) == 0);
    arena_close(&arena);
}

TEST(after_it_is_shared_every_collective_goes_direct_at_once)
{
    NEEDS_A_GPU();
    job_run((struct job){4, every_collective_body,
                         .settings = {"TUTTI_MULTICAST=0", "TUTTI_PACKET_BYTES=64K"}});
}

/* A busy host is slow to map the memory, so this goes on until 100 calls have gone direct. */
static void random_calls_body(struct rank *rank)
{
    struct arena arena =
        arena_open(rank, rank->number % 2 ? PLAIN_ARENA : SHAREABLE_ARENA, 2 * MIB);
    struct call calls[40];
    uint64_t state = (uint64_t)rank->ranks;
    for (int round = 0; round < 2 * STYLES || comm_tally(rank->comm, TUTTI_DIRECT) <= 100;
         round++) {
        CHECK(round < 100);
        for (size_t index = 0; index < TUTTI_COUNT(calls); index++) {
            calls[index] = call_at_random(&state, rank->ranks, MIB / 4);
        }
        calls_run(&arena, calls, TUTTI_COUNT(calls), round % STYLES);
    }
    arena_close(&arena);
}

TEST(any_call_is_right_while_its_memory_is_being_mapped)
{
    NEEDS_A_GPU();
    for (int ranks = 2; ranks <= 5; ranks++) {
        job_run((struct job){ranks, random_calls_body, .settings = {"TUTTI_PROTOCOL=direct"}});
    }
}

/* Each rank sends to the next. The receives are posted well before the sends begin. */
static void messages_body(struct rank *rank)
{
    enum {
        MESSAGES = 3,
        COUNT = MIB / sizeof(int32_t) + 5
    };
    struct block sent = block_allocate(rank, BY_MALLOC, 4 * MIB);
    struct block received = block_allocate(rank, BY_PIECES, 4 * MIB);
    int from = (rank->number + rank->ranks - 1) % rank->ranks;
    share_everywhere(rank, received.memory, received.bytes);
    for (int round = 0; round < 6; round++) {
        ramp_write(rank, sent.memory, MESSAGES * COUNT, rank->number + round, 7);
        buffer_set(rank, received.memory, 0, received.bytes);
        rank_barrier(rank);
        tutti_sleep(rank->number == round % rank->ranks ? 0.05 : 0);
        CHECK_OK(tutti_group_begin());
        for (int message = 0; message < MESSAGES; message++) {
            CHECK_OK(tutti_send(rank->comm, sent.memory + message * COUNT, COUNT, TUTTI_INT32,
                                (rank->number + 1) % rank->ranks, rank->stream));
            CHECK_OK(tutti_receive(rank->comm, received.memory + 1 + message * COUNT, COUNT,
                                   TUTTI_INT32, from, rank->stream));
        }
        CHECK_OK(tutti_group_end());
        CHECK(ramp_matches(rank, received.memory + 1, MESSAGES * COUNT, from + round, 7));
        CHECK(ramp_matches(rank, received.memory, 1, 0, 0));
        CHECK(ramp_matches(rank, received.memory + 1 + MESSAGES * COUNT, 16, 0, 0));
    }
    int64_t direct = comm_property(rank->comm, TUTTI_DIRECT_BYTES);
    CHECK(direct + comm_property(rank->comm, TUTTI_STAGED_BYTES) ==
          6 * MESSAGES * COUNT * sizeof(int32_t));
    CHECK(direct >= (int64_t)MIB);
    rank_barrier(rank);
    block_free(&sent);
    block_free(&received);
}

TEST(large_messages_are_written_in_place)
{
    NEEDS_A_GPU();
    job_run((struct job){2, .body = messages_body});
    job_run((struct job){3, messages_body, .settings = {"TUTTI_HEAP_BYTES=2M"}});
}

static void wrong_size_body(struct rank *rank)
{
    struct block block = block_allocate(rank, BY_MALLOC, 4 * MIB);
    share_everywhere(rank, block.memory, block.bytes);
    buffer_set(rank, block.memory, rank->number, block.bytes);
    tutti_sleep(rank->number == 0 ? 0.2 : 0);
    CHECK_OK(rank->number == 0
                 ? tutti_send(rank->comm, block.memory, 2 * MIB, TUTTI_UINT8, 1, rank->stream)
                 : tutti_receive(rank->comm, block.memory, 100, TUTTI_UINT8, 0, rank->stream));
    rank_synchronize(rank);
    CHECK_STATUS(comm_await_failure(rank->comm, 30), TUTTI_ERROR_USAGE, "but rank 0 sent 2097152");
    rank_barrier(rank);
    CHECK(buffer_holds_byte(rank, (char *)block.memory + 100, rank->number, 3 * MIB));
    rank_give_up(rank);
    block_free(&block);
}

TEST(a_message_that_is_too_long_is_not_written_past_the_receive)
{
    NEEDS_A_GPU();
    job_run((struct job){2, wrong_size_body, .settings = {"TUTTI_PROTOCOL=direct"},
                         .warning = "ranks disagree on message 1"});
}

/* Rank 0 gives up while it waits, and puts its buffer to another use. Only then does rank 1 come,
 * in a graph, whose replay no check on the host can refuse. */
static void late_peer_body(struct rank *rank)
{
    bool is_message = *(const bool *)rank->argument;
    struct block block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    share_everywhere(rank, block.memory, block.bytes);
    capture_begin(rank);
    CHECK_OK(!is_message ? tutti_all_gather(rank->comm, (char *)block.memory + rank->number * MIB,
                                            block.memory, MIB, TUTTI_UINT8, rank->stream)
             : rank->number == 0
                 ? tutti_receive(rank->comm, block.memory, MIB, TUTTI_UINT8, 1, rank->stream)
                 : tutti_send(rank->comm, block.memory, MIB, TUTTI_UINT8, 0, rank->stream));
    CUgraphExec graph = capture_end(rank);
    if (rank->number == 0) {
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        tutti_sleep(0.2);
        CHECK_OK(tutti_comm_revoke(rank->comm));
    }
    buffer_set(rank, block.memory, rank->number, block.bytes);
    rank_barrier(rank);
    if (rank->number == 1) {
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        rank_synchronize(rank);
    }
    rank_barrier(rank);
    CHECK(rank->number == 1 || buffer_holds_byte(rank, block.memory, 0, block.bytes));
    CHECK_CUDA(cuGraphExecDestroy, graph);
    rank_give_up(rank);
    block_free(&block);
}

TEST(a_late_peer_leaves_the_buffer_of_a_rank_that_gave_up_alone)
{
    static const bool is_message[] = {false, true};
    NEEDS_A_GPU();
    for (size_t index = 0; index < TUTTI_COUNT(is_message); index++) {
        job_run((struct job){2, late_peer_body, &is_message[index], .may_warn = {"revoked"}});
    }
}

/* The switch sums in an order of its own, so a call must take it either always or never. */
static void same_bits_body(struct rank *rank)
{
    const size_t sizes[] = {MIB, 2 * MIB, 16 * MIB};
    int switched = 0;
    int direct = 0;
    for (size_t index = 0; index < 2 * TUTTI_COUNT(sizes); index++) {
        struct call call = {index % 2 ? ALL_REDUCE : REDUCE_SCATTER, .type = TUTTI_FLOAT32};
        size_t bytes = sizes[index / 2];
        struct block input = block_allocate(rank, BY_MALLOC, bytes + PIECE_BYTES);
        struct block output = block_allocate(rank, BY_PIECES, tutti_round_up(bytes, PIECE_BYTES));
        char *results[2] = {malloc(bytes), malloc(bytes)};
        uint64_t by_switch[2];
        call.count = count_for(call.collective, call.type, rank->ranks, bytes);
        ramp_write(rank, input.memory, bytes / 4, 0x3f000000 + 0x123457 * rank->number, 3);
        for (int pass = 0; pass < 2; pass++) {
            uint64_t before = comm_tally(rank->comm, TUTTI_STAGED_MULTICAST);
            CHECK_OK(call_issue(rank->comm, &call, input.memory, output.memory, TUTTI_SUM,
                                rank->stream));
            buffer_copy(rank, results[pass], output.memory, call.count * sizeof(float));
            by_switch[pass] = comm_tally(rank->comm, TUTTI_STAGED_MULTICAST) - before;
            share_everywhere(rank, input.memory, input.bytes);
            share_everywhere(rank, output.memory, output.bytes);
        }
        CHECK(by_switch[0] == by_switch[1]);
        CHECK(by_switch[0] || memcmp(results[0], results[1], call.count * sizeof(float)) == 0);
        switched += (int)by_switch[0];
        direct = (int)comm_tally(rank->comm, TUTTI_DIRECT);
        block_free(&input);
        block_free(&output);
        free(results[0]);
        free(results[1]);
    }
    CHECK(switched > 0 && direct > 0 && comm_tally(rank->comm, TUTTI_DIRECT_MULTICAST) == 0);
}

/* On few blocks the switch saves stores, so it carries an all-gather until that can go direct. */
static void gather_body(struct rank *rank)
{
    struct arena arena = arena_open(rank, PLAIN_ARENA, 6 * MIB);
    struct call call = {ALL_GATHER, TUTTI_UINT8, .count = MIB / 2};
    CUdeviceptr pooled = 0;
    CHECK_OTHER_CUDA(cuMemAllocAsync, &pooled, arena.bytes, rank->stream);
    struct arena unshareable = arena;
    unshareable.memory[1] = (char *)pooled;
    calls_run(&unshareable, &call, 1, ONE_BY_ONE);
    CHECK(comm_tally(rank->comm, TUTTI_STAGED_MULTICAST) == 1);
    share_everywhere(rank, arena.memory[1], arena.bytes);
    calls_run(&arena, &call, 1, ONE_BY_ONE);
    CHECK(comm_tally(rank->comm, TUTTI_DIRECT) == 1);
    CHECK_OTHER_CUDA(cuMemFreeAsync, pooled, rank->stream);
    arena_close(&arena);
}

TEST(an_all_gather_that_cannot_go_direct_keeps_the_switch)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "it needs the simulated HGX");
    job_run((struct job){8, gather_body, .settings = {"NCCL_MAX_CTAS=4"}});
}

/* A broadcast takes another route by the switch, so all kinds of memory get the same one. */
static void broadcast_body(struct rank *rank)
{
    struct call call = {BROADCAST, TUTTI_UINT8, .count = 2 * MIB};
    struct arena plain = arena_open(rank, PLAIN_ARENA, 6 * MIB);
    struct arena windows = arena_open(rank, SHAREABLE_ARENA, 6 * MIB);
    arena_register(&windows);
    share_everywhere(rank, plain.memory[0], plain.bytes);
    share_everywhere(rank, plain.memory[1], plain.bytes);
    calls_run(&plain, &call, 1, ONE_BY_ONE);
    calls_run(&windows, &call, 1, ONE_BY_ONE);
    CHECK(comm_tally(rank->comm, TUTTI_DIRECT) == 2);
    arena_close(&plain);
    arena_close(&windows);
}

TEST(a_broadcast_that_is_faster_direct_does_without_the_switch)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "it needs the simulated HGX");
    job_run((struct job){.ranks = 3, .body = broadcast_body});
}

TEST(whether_the_switch_sums_does_not_depend_on_what_is_mapped)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "it needs the simulated HGX");
    job_run((struct job){8, same_bits_body, .settings = {"SIM_LARGE_GPUS=1"}});
}

/* Only rank 0's memory is of the kind that cannot be shared. */
static void unshareable_body(struct rank *rank)
{
    struct block block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    CUdeviceptr pooled = 0;
    share_everywhere(rank, block.memory, block.bytes);
    CHECK_OTHER_CUDA(cuMemAllocAsync, &pooled, block.bytes, rank->stream);
    share_everywhere(rank, (void *)pooled, block.bytes);
    CHECK_OK(tutti_memory_share(rank->comm, rank, 2 * MIB));
    CHECK(sum_goes_direct(rank, block.memory, block.bytes) ==
          comm_property(rank->comm, TUTTI_SHARES_BUFFERS));
    for (int call = 0; call < 3; call++) {
        CHECK(
            !sum_goes_direct(rank, rank->number == 0 ? (int32_t *)pooled : block.memory, 2 * MIB));
    }
    CHECK_OTHER_CUDA(cuMemFreeAsync, pooled, rank->stream);
    block_free(&block);
}

TEST(the_log_says_what_went_direct_and_why_the_rest_did_not)
{
    NEEDS_A_GPU();
    job_run((struct job){2, unshareable_body, .settings = {"NCCL_DEBUG=INFO"}});
    assert_int_equal(job_log_count("rank 0: 25.0% of 8.0 MiB in large calls went direct; 75.0% was "
                                   "in memory that peers cannot map"),
                     1);
    assert_int_equal(job_log_count("rank 1: 25.0% of 8.0 MiB in large calls went direct; 75.0% was "
                                   "staged because a peer's buffers were"),
                     1);
    job_run((struct job){2, unshareable_body,
                         .settings = {"NCCL_DEBUG=INFO", "TUTTI_SHARE_BUFFERS=0"}});
    assert_int_equal(job_log_count("0.0% of 8.0 MiB in large calls went direct; 100.0% was staged "
                                   "as TUTTI_SHARE_BUFFERS"),
                     2);
}

/* As a data loader's consumer does, rank 1 opens memory that Tutti has opened too. */
static void own_ipc_body(struct rank *rank)
{
    struct block block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    int64_t words[sizeof(CUipcMemHandle) / sizeof(int64_t)];
    CUipcMemHandle handle;
    CUdeviceptr opened = 0;
    sum_until_direct(rank, block.memory, block.bytes);
    CHECK_CUDA(cuIpcGetMemHandle, &handle, (CUdeviceptr)block.memory);
    memcpy(words, &handle, sizeof handle);
    for (size_t index = 0; index < TUTTI_COUNT(words); index++) {
        words[index] = rank_highest(rank, rank->number == 0 ? words[index] : INT64_MIN);
    }
    memcpy(&handle, words, sizeof handle);
    ramp_write(rank, block.memory, 100, rank->number, 3);
    rank_barrier(rank);
    if (rank->number == 1) {
        CHECK_CUDA(cuIpcOpenMemHandle, &opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        CHECK(ramp_matches(rank, (int32_t *)opened, 100, 0, 3));
        CHECK_CUDA(cuIpcCloseMemHandle, opened);
    }
    rank_barrier(rank);
    CHECK(sum_goes_direct(rank, block.memory, block.bytes));
    block_free(&block);
}

TEST(a_program_can_use_cuda_ipc_on_the_same_memory)
{
    NEEDS_A_GPU();
    job_run((struct job){2, .body = own_ipc_body});
}

static void two_communicators_body(struct rank *rank)
{
    const struct sim_control *sim = driver_symbol("sim_control");
    struct block block = block_allocate(rank, BY_MALLOC, 2 * MIB);
    struct rank second = *rank;
    second.comm = rank_create_comm(rank, NULL);
    sum_until_direct(rank, block.memory, block.bytes);
    long objects = sim->objects;
    long launches = sim->launches;
    CHECK(sum_goes_direct(&second, block.memory, block.bytes));
    CHECK(sim->objects == objects && sim->launches == launches + 1);
    CHECK_OK(tutti_comm_destroy(rank->comm));
    rank->comm = second.comm;
    CHECK(sum_goes_direct(rank, block.memory, block.bytes));
    block_free(&block);
}

TEST(communicators_share_their_mappings_and_a_call_is_one_launch)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only the simulated driver counts");
    job_run((struct job){3, .body = two_communicators_body});
}

TEST_MAIN(cmocka_unit_test(later_calls_go_direct_with_either_allocator),
          cmocka_unit_test(a_stopped_peer_holds_up_no_call),
          cmocka_unit_test(after_it_is_shared_every_collective_goes_direct_at_once),
          cmocka_unit_test(any_call_is_right_while_its_memory_is_being_mapped),
          cmocka_unit_test(large_messages_are_written_in_place),
          cmocka_unit_test(a_message_that_is_too_long_is_not_written_past_the_receive),
          cmocka_unit_test(a_late_peer_leaves_the_buffer_of_a_rank_that_gave_up_alone),
          cmocka_unit_test(an_all_gather_that_cannot_go_direct_keeps_the_switch),
          cmocka_unit_test(a_broadcast_that_is_faster_direct_does_without_the_switch),
          cmocka_unit_test(whether_the_switch_sums_does_not_depend_on_what_is_mapped),
          cmocka_unit_test(the_log_says_what_went_direct_and_why_the_rest_did_not),
          cmocka_unit_test(a_program_can_use_cuda_ipc_on_the_same_memory),
          cmocka_unit_test(communicators_share_their_mappings_and_a_call_is_one_launch))
