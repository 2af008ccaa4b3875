/* What ncclCommWindowRegister gives for each kind of memory and communicator. headers/ checks the
 * structs behind the handles. */
#include "tests/nccl/calls.h"
#include "tests/support/memory.h"

enum {
    BYTES = 2 << 20
};

static void refusals_body(struct rank *rank)
{
    char *plain = buffer_allocate(rank, BYTES);
    void *window = plain;
    char *memory;
    CHECK_OK(tutti_memory_allocate((void **)&memory, 2 * BYTES));
    CHECK_STATUS(
        ncclCommWindowRegister(rank->comm, rank->number == 1 ? plain : memory, BYTES, &window, 1),
        TUTTI_ERROR_ARGUMENT, "rank 1's memory is from cudaMalloc");
    CHECK(window == NULL);
    CHECK_STATUS(ncclCommWindowRegister(rank->comm, memory + 64, BYTES, &window, 1),
                 TUTTI_ERROR_ARGUMENT, "buff is 64 bytes past a multiple of 4096");
    CHECK_STATUS(
        ncclCommWindowRegister(rank->comm, memory + 4096 * rank->number, BYTES, &window, 1),
        TUTTI_ERROR_ARGUMENT, "into its allocation on rank 0");
    check_sum_in(rank, rank->comm, (int32_t *)memory, BYTES / 4);
    CHECK(comm_tally(rank->comm, TUTTI_STAGED) == 1);
    rank_barrier(rank);
    CHECK_OK(tutti_memory_free(memory));
    buffer_free(rank, plain);
}

TEST(memory_that_a_kernel_could_not_address_is_refused_on_all_ranks)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "no kernel reads a handle of the host back end");
    job_run((struct job){.ranks = 2, .body = refusals_body, .warning = "buff "});
}

static void no_handle_body(struct rank *rank)
{
    void *memory;
    CHECK_OK(tutti_memory_allocate(&memory, BYTES));
    void *window = memory;
    void *found = memory;
    CHECK_OK(ncclCommWindowRegister(rank->comm, memory, BYTES, &window, 1));
    CHECK_OK(ncclWinGetUserPtr(rank->comm, window, &found));
    CHECK(window == NULL && found == NULL);
    check_sum_in(rank, rank->comm, memory, BYTES / 4);
    CHECK_OK(ncclCommWindowDeregister(rank->comm, window));
    CHECK_OK(tutti_memory_free(memory));
}

TEST(without_peer_access_there_is_no_handle)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "no kernel reads a handle of the host back end");
    job_run((struct job){.ranks = 2, .body = no_handle_body, .settings = {"TUTTI_P2P_DISABLE=1"}});
}

static void alone_body(struct rank *rank)
{
    char *memory = buffer_allocate(rank, BYTES);
    void *pointer;
    void *window;
    CHECK_OK(ncclCommWindowRegister(rank->comm, memory, BYTES, &window, 1));
    for (int peer = 0; peer < rank->ranks; peer++) {
        CHECK_OK(ncclGetPeerDevicePointer(window, 8, peer, &pointer));
        CHECK(pointer == (peer == rank->number ? memory + 8 : NULL));
    }
    CHECK_OK(ncclGetLsaDevicePointer(window, 0, 0, &pointer));
    CHECK(pointer == memory);
    CHECK_STATUS(ncclGetLsaDevicePointer(window, 0, 1, &pointer), TUTTI_ERROR_ARGUMENT,
                 "expected less than 1");
    check_sum_in(rank, rank->comm, (int32_t *)memory, BYTES / 4);
    CHECK_OK(ncclCommWindowDeregister(rank->comm, window));
    buffer_free(rank, memory);
}

/* PyTorch's symmetric pools need a handle there too. */
TEST(across_nodes_a_handle_reaches_only_its_own_rank)
{
    job_run((struct job){.nodes = "aab", .body = alone_body, .warning = "peer is 1"});
}

static void pointers_body(struct rank *rank)
{
    tutti_comm *other = rank_create_comm(rank, NULL);
    int peer = 1 - rank->number;
    int32_t *memory;
    void *pointer;
    void *window;
    CHECK_OK(tutti_memory_allocate((void **)&memory, BYTES));
    CHECK_OK(ncclCommWindowRegister(other, memory, BYTES, &window, 1));
    CHECK_OK(ncclWinGetUserPtr(other, window, &pointer));
    CHECK(pointer == memory);
    CHECK_OK(ncclGetPeerDevicePointer(window, 40, peer, &pointer));
    ramp_write(rank, pointer, 10, peer, 2);
    rank_barrier(rank);
    CHECK(ramp_matches(rank, memory + 10, 10, rank->number, 2));
    CHECK_STATUS(ncclGetPeerDevicePointer(window, BYTES, peer, &pointer), TUTTI_ERROR_ARGUMENT,
                 "expected less than 2 and 2097152");
    CHECK_STATUS(ncclGetPeerDevicePointer(window, 0, 2, &pointer), TUTTI_ERROR_ARGUMENT,
                 "peer is 2");
    CHECK_STATUS(ncclCommWindowDeregister(rank->comm, window), TUTTI_ERROR_ARGUMENT,
                 "registered with this communicator");
    rank_barrier(rank);
    CHECK_OK(ncclCommDestroy(other));
    CHECK_STATUS(ncclGetPeerDevicePointer(window, 0, peer, &pointer), TUTTI_ERROR_ARGUMENT,
                 "expected one that is registered");
    CHECK_OK(tutti_memory_free(memory));
}

TEST(a_handle_gives_pointers_until_its_communicator_ends)
{
    job_run((struct job){.ranks = 2, .body = pointers_body, .warning = "expected"});
}

TEST_MAIN(cmocka_unit_test(memory_that_a_kernel_could_not_address_is_refused_on_all_ranks),
          cmocka_unit_test(without_peer_access_there_is_no_handle),
          cmocka_unit_test(across_nodes_a_handle_reaches_only_its_own_rank),
          cmocka_unit_test(a_handle_gives_pointers_until_its_communicator_ends))
