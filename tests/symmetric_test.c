/* Symmetric windows: every rank's part at one stride, and one multicast address for all of them. */
#include "tests/sim/control.h"
#include "tests/support/memory.h"

#define GRANULE ((size_t)2 << 20)
#define WORDS(bytes) ((bytes) / sizeof(int32_t))

static tutti_layout layout_of(const struct rank *rank, const tutti_window *window)
{
    tutti_layout layout;
    CHECK_OK(tutti_window_layout(rank->comm, window, &layout));
    return layout;
}

static uint64_t direct_calls(const struct rank *rank)
{
    bool multicast = comm_property(rank->comm, TUTTI_MULTICAST) != 0;
    return comm_tally(rank->comm, multicast ? TUTTI_DIRECT_MULTICAST : TUTTI_DIRECT);
}

/* Each rank writes the next rank's part through the layout, and reads its own by its own address.
 */
static void check_addresses(const struct rank *rank, const tutti_window *window, int32_t *memory,
                            size_t bytes)
{
    tutti_layout layout = layout_of(rank, window);
    int next = (rank->number + 1) % rank->ranks;
    CHECK(layout.obstacle == NULL && layout.stride > 0 && layout.stride % ((size_t)4 << 30) == 0);
    ramp_write(rank, (int32_t *)(layout.base + next * layout.stride), WORDS(bytes), next, 7);
    rank_barrier(rank);
    CHECK(ramp_matches(rank, memory, WORDS(bytes), rank->number, 7));
    CHECK((layout.multicast != NULL) == (comm_property(rank->comm, TUTTI_MULTICAST) != 0));
    rank_barrier(rank);
    if (layout.multicast != NULL && test_backend() == ON_SIMULATOR) {
        __typeof__(sim_store_to_all) *store = driver_symbol("sim_store_to_all");
        store(layout.multicast + bytes - 4 * (size_t)(rank->number + 1),
              100U - (uint32_t)rank->number);
        rank_barrier(rank);
        CHECK(ramp_matches(rank, memory + WORDS(bytes) - rank->ranks, rank->ranks,
                           101 - rank->ranks, 1));
        rank_barrier(rank);
    }
}

/* A broadcast goes through the switch wherever there is one. */
static void check_direct_broadcast(const struct rank *rank, int32_t *memory, size_t bytes)
{
    uint64_t before = direct_calls(rank);
    ramp_write(rank, memory, WORDS(bytes), rank->number, 3);
    CHECK_OK(tutti_broadcast(rank->comm, memory, memory, bytes, TUTTI_UINT8, 1, rank->stream));
    CHECK(ramp_matches(rank, memory, WORDS(bytes), 1, 3));
    CHECK(direct_calls(rank) == before + 1);
}

/* The ranks' allocations differ in size, and their windows in offset and size. */
static void uneven_body(struct rank *rank)
{
    size_t offset = (size_t)rank->number * GRANULE + 4096;
    size_t bytes = GRANULE + (size_t)rank->number * 8192;
    tutti_window *windows[2];
    char *memory;
    CHECK_OK(tutti_memory_allocate((void **)&memory, offset + bytes));
    CHECK_OK(tutti_window_register(rank->comm, memory + offset, bytes, &windows[0]));
    CHECK_OK(tutti_window_allocate(rank->comm, 100, &windows[1]));
    check_addresses(rank, windows[0], (int32_t *)(memory + offset), GRANULE);
    check_direct_broadcast(rank, (int32_t *)(memory + offset), GRANULE);
    tutti_layout first = layout_of(rank, windows[0]);
    tutti_layout second = layout_of(rank, windows[1]);
    CHECK(first.stride == second.stride &&
          first.base - first.offset == second.base - second.offset);
    CHECK(first.multicast == NULL ||
          first.multicast - first.offset == second.multicast - second.offset);
    rank_barrier(rank);
    CHECK_OK(tutti_window_deregister(rank->comm, windows[0]));
    CHECK_OK(tutti_memory_free(memory));
}

TEST(parts_lie_at_one_stride_whatever_their_allocations)
{
    job_run((struct job){.ranks = 3, .body = uneven_body});
    job_run((struct job){.ranks = 3, .body = uneven_body, .threads = test_backend() != ON_GPU});
}

static void allocated_body(struct rank *rank)
{
    for (int round = 0; round < 3; round++) {
        tutti_window *window;
        int32_t *memory;
        CHECK_OK(tutti_window_allocate(rank->comm, 50000, &window));
        CHECK_OK(tutti_window_memory(rank->comm, window, (void **)&memory));
        tutti_layout layout = layout_of(rank, window);
        for (int peer = 0; peer < rank->ranks; peer++) {
            CHECK(buffer_holds_byte(rank, layout.base + peer * layout.stride, 0, 50000));
        }
        rank_barrier(rank);
        check_addresses(rank, window, memory, 50000);
        CHECK_OK(tutti_window_deregister(rank->comm, window));
    }
}

TEST(an_allocated_window_starts_zeroed)
{
    job_run((struct job){.ranks = 1, .body = allocated_body});
    job_run((struct job){.ranks = 4, .body = allocated_body});
}

/* Maps `total` bytes as allocations of `each` bytes, side by side. */
static char *map_pieces(const struct rank *rank, size_t total, size_t each)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes =
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, rank->device}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr start;
    CHECK_CUDA(cuMemAddressReserve, &start, total, 0, 0, 0);
    for (size_t done = 0; done < total; done += each) {
        CUmemGenericAllocationHandle handle;
        CHECK_CUDA(cuMemCreate, &handle, each, &properties, 0);
        CHECK_CUDA(cuMemMap, start + done, each, 0, handle, 0);
        CHECK_CUDA(cuMemRelease, handle);
    }
    CHECK_CUDA(cuMemSetAccess, start, total, &access, 1);
    return (char *)start;
}

static void unmap_pieces(const char *memory, size_t total)
{
    CHECK_CUDA(cuMemUnmap, (CUdeviceptr)memory, total);
    CHECK_CUDA(cuMemAddressFree, (CUdeviceptr)memory, total);
}

static void pieces_body(struct rank *rank)
{
    const size_t total = 6 * GRANULE;
    const size_t bytes = 4 * GRANULE;
    char *pieces = map_pieces(rank, total, (size_t)(rank->number + 1) * GRANULE);
    int32_t *memory = (int32_t *)(pieces + GRANULE + 8192);
    tutti_window *window;
    CHECK_OK(tutti_window_register(rank->comm, memory, bytes, &window));
    check_addresses(rank, window, memory, bytes);
    check_direct_broadcast(rank, memory, bytes);
    check_direct_broadcast(rank, memory + WORDS(2 * GRANULE), 2 * GRANULE);
    rank_barrier(rank);
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    unmap_pieces(pieces, total);
}

TEST(a_window_may_span_several_allocations)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "the host back end has no cuMemMap");
    job_run((struct job){.ranks = 3, .body = pieces_body});
}

static void check_obstacle(struct rank *rank, void *memory, const char *text)
{
    tutti_window *window;
    CHECK_OK(tutti_window_register(rank->comm, memory, GRANULE, &window));
    tutti_layout layout = layout_of(rank, window);
    CHECK(layout.base == NULL && layout.multicast == NULL && strstr(layout.obstacle, text) != NULL);
    check_sum_in(rank, rank->comm, memory, WORDS(GRANULE));
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    rank_barrier(rank);
}

static void obstacles_body(struct rank *rank)
{
    char *plain = buffer_allocate(rank, GRANULE);
    char *shareable;
    CHECK_OK(tutti_memory_allocate((void **)&shareable, 2 * GRANULE));
    check_obstacle(rank, shareable + 64 * rank->number, "expected them to differ by a multiple of");
    CHECK(comm_tally(rank->comm, TUTTI_DIRECT) == 1);
    check_obstacle(rank, rank->number == 1 ? plain : shareable,
                   rank->device >= 0 ? "rank 1's memory is from cudaMalloc"
                                     : "it is not from tutti_memory_allocate");
    CHECK_OK(tutti_comm_wait_and_destroy(rank->comm));
    rank->comm = NULL;
    rank_barrier(rank);
    CHECK_OK(tutti_memory_free(shareable));
    buffer_free(rank, plain);
}

TEST(a_window_that_is_not_symmetric_says_why_and_still_works)
{
    job_run((struct job){.ranks = 2, .body = obstacles_body});
}

/* A machine has only 128 multicast objects. */
static void many_body(struct rank *rank)
{
    tutti_window *window = NULL;
    int32_t *memory;
    for (int index = 0; index < 140; index++) {
        CHECK_OK(tutti_window_allocate(rank->comm, 64, &window));
    }
    CHECK_OK(tutti_window_memory(rank->comm, window, (void **)&memory));
    CHECK(layout_of(rank, window).multicast != NULL);
    check_addresses(rank, window, memory, 64);
}

TEST(all_windows_share_one_multicast_object)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR && sim_has_switch(), "it needs the simulated HGX");
    job_run((struct job){.ranks = 3, .body = many_body});
}

/* XLA keeps its windows in one allocation that takes most of the GPU. */
static void arena_body(struct rank *rank)
{
    const size_t bytes = 8192;
    tutti_window *windows[10];
    tutti_window *kept = NULL;
    char *arena;
    CHECK_OK(tutti_memory_allocate((void **)&arena, (size_t)60 << 30));
    /* One rank keeps a window into the next round, so that only it still has the range. */
    for (int round = 0; round <= rank->ranks; round++) {
        for (size_t index = 0; index < TUTTI_COUNT(windows); index++) {
            int32_t *memory = (int32_t *)(arena + index * (GRANULE / 4));
            CHECK_OK(tutti_window_register(rank->comm, memory, bytes, &windows[index]));
            check_addresses(rank, windows[index], memory, bytes);
        }
        CHECK_OK(tutti_window_deregister(rank->comm, kept));
        kept = rank->number == round ? windows[0] : NULL;
        for (size_t index = kept != NULL; index < TUTTI_COUNT(windows); index++) {
            CHECK_OK(tutti_window_deregister(rank->comm, windows[index]));
        }
        tutti_sleep(0.2);
    }
    CHECK_OK(tutti_memory_free(arena));
}

TEST(windows_in_one_allocation_share_its_addresses)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only simulated memory costs nothing");
    job_run((struct job){.ranks = 3, .body = arena_body});
}

/* Each window takes 30 of the 80 GiB of addresses, since it lies differently in the allocations. */
static void full_body(struct rank *rank)
{
    const size_t shift = (size_t)rank->number * WORDS(GRANULE);
    tutti_window *windows[4];
    int32_t *memory;
    CHECK_OK(tutti_memory_allocate((void **)&memory, (size_t)30 << 30));
    for (size_t index = 0; index < 3; index++) {
        CHECK_OK(
            tutti_window_register(rank->comm, memory + index * shift, GRANULE, &windows[index]));
    }
    CHECK(strstr(layout_of(rank, windows[2]).obstacle, "more than their 80 GiB of addresses") !=
          NULL);
    size_t offsets[] = {layout_of(rank, windows[0]).offset, layout_of(rank, windows[1]).offset};
    /* The first range is free on rank 0 alone, and the second on all ranks. */
    CHECK_OK(rank->number == 0 ? tutti_window_deregister(rank->comm, windows[0]) : TUTTI_OK);
    CHECK_OK(tutti_window_deregister(rank->comm, windows[1]));
    for (bool is_reused = false; !is_reused; tutti_sleep(0.01)) {
        CHECK_OK(tutti_window_register(rank->comm, memory + 3 * shift, GRANULE, &windows[3]));
        is_reused = layout_of(rank, windows[3]).base != NULL;
    }
    /* Rank 2's part now starts four granules further into the same range. */
    CHECK(layout_of(rank, windows[3]).offset == offsets[1] + 4 * GRANULE &&
          offsets[0] < offsets[1]);
    check_addresses(rank, windows[3], memory + 3 * shift, GRANULE);
    CHECK_OK(tutti_memory_free(memory));
}

TEST(addresses_are_used_again_once_all_ranks_have_freed_them)
{
    SKIP_UNLESS(test_backend() == ON_SIMULATOR, "only simulated memory costs nothing");
    job_run((struct job){.ranks = 3, .body = full_body});
}

static void rdma_body(struct rank *rank)
{
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties;
    int is_supported;
    void *memory;
    CHECK_CUDA(cuDeviceGetAttribute, &is_supported,
               CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, rank->device);
    CHECK_OK(tutti_memory_allocate(&memory, 1));
    CHECK_CUDA(cuMemRetainAllocationHandle, &handle, memory);
    CHECK_OTHER_CUDA(cuMemGetAllocationPropertiesFromHandle, &properties, handle);
    CHECK(properties.allocFlags.gpuDirectRDMACapable == is_supported);
    CHECK_CUDA(cuMemRelease, handle);
    CHECK_OK(tutti_memory_free(memory));
}

TEST(allocated_memory_can_be_registered_with_a_nic)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "it is a property of GPU memory");
    job_run((struct job){.ranks = 1, .body = rdma_body});
}

TEST_MAIN(cmocka_unit_test(parts_lie_at_one_stride_whatever_their_allocations),
          cmocka_unit_test(an_allocated_window_starts_zeroed),
          cmocka_unit_test(a_window_may_span_several_allocations),
          cmocka_unit_test(a_window_that_is_not_symmetric_says_why_and_still_works),
          cmocka_unit_test(all_windows_share_one_multicast_object),
          cmocka_unit_test(windows_in_one_allocation_share_its_addresses),
          cmocka_unit_test(addresses_are_used_again_once_all_ranks_have_freed_them),
          cmocka_unit_test(allocated_memory_can_be_registered_with_a_nic))
