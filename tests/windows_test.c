/* Windows that the ranks use in different ways: the result is right in every one. */
#include "tests/support/memory.h"

enum {
    COUNT = 300000,
    BYTES = 3 << 20
};

static int32_t *allocate(void)
{
    void *memory = NULL;
    CHECK_OK(tutti_memory_allocate(&memory, BYTES));
    return memory;
}

static tutti_window *register_window(const struct rank *rank, void *memory)
{
    tutti_window *window = NULL;
    CHECK_OK(tutti_window_register(rank->comm, memory, BYTES, &window));
    return window;
}

static uint64_t direct_calls(const struct rank *rank)
{
    return comm_tally(rank->comm, TUTTI_DIRECT) + comm_tally(rank->comm, TUTTI_DIRECT_MULTICAST);
}

static void sum_and_expect(const struct rank *rank, int32_t *buffer, bool direct)
{
    uint64_t before = direct_calls(rank);
    check_sum_in(rank, rank->comm, buffer, COUNT);
    CHECK(direct_calls(rank) - before == direct);
}

static void asymmetry_body(struct rank *rank)
{
    int32_t *first = allocate();
    int32_t *second = allocate();
    int32_t *plain = buffer_allocate(rank, BYTES);
    tutti_window *windows[] = {register_window(rank, first), register_window(rank, second)};
    void *memory;
    CHECK_OK(tutti_window_memory(rank->comm, windows[1], &memory));
    CHECK(memory == second);
    sum_and_expect(rank, first, true);
    sum_and_expect(rank, first + 1001 * rank->number, true);
    sum_and_expect(rank, rank->number == 1 ? second : first, false);
    sum_and_expect(rank, rank->number == 1 ? plain : first, false);
    if (rank->number == 2) {
        CHECK_OK(tutti_window_deregister(rank->comm, windows[0]));
    }
    rank_barrier(rank);
    sum_and_expect(rank, first, false);
    sum_and_expect(rank, second, true);
    rank_barrier(rank);
    CHECK_OK(tutti_memory_free(first));
    CHECK_OK(tutti_memory_free(second));
    buffer_free(rank, plain);
}

static void unshareable_body(struct rank *rank)
{
    int32_t *memory = NULL;
    if (rank->number != 1) {
        memory = allocate();
    } else if (rank->device >= 0) {
        CHECK_CUDA(cuMemHostAlloc, (void **)&memory, BYTES, 0);
    } else {
        memory = buffer_allocate(rank, BYTES);
    }
    tutti_window *window = register_window(rank, memory);
    sum_and_expect(rank, memory, false);
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    if (rank->number != 1) {
        CHECK_OK(tutti_memory_free(memory));
    } else if (rank->device < 0) {
        buffer_free(rank, memory);
    }
}

/* The window stays registered while its memory is freed and other memory takes its address. */
static void stale_body(struct rank *rank)
{
    int32_t *memory = allocate();
    register_window(rank, memory);
    sum_and_expect(rank, memory, true);
    rank_barrier(rank);
    CHECK_OK(tutti_memory_free(memory));
    int32_t *others[16];
    size_t tries = 0;
    int32_t *again;
    while ((again = allocate()) != memory && tries < TUTTI_COUNT(others)) {
        others[tries++] = again;
    }
    CHECK(rank_highest(rank, again == memory));
    while (tries > 0) {
        CHECK_OK(tutti_memory_free(others[--tries]));
    }
    sum_and_expect(rank, again, false);
    register_window(rank, again);
    sum_and_expect(rank, again, true);
    rank_barrier(rank);
    CHECK_OK(tutti_memory_free(again));
}

static void mixed_kinds_body(struct rank *rank)
{
    int32_t *memory = rank->number == 0 ? buffer_allocate(rank, BYTES) : allocate();
    tutti_window *window = register_window(rank, memory);
    sum_and_expect(rank, memory, true);
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    rank_barrier(rank);
    if (rank->number == 0) {
        buffer_free(rank, memory);
    } else {
        CHECK_OK(tutti_memory_free(memory));
    }
}

TEST(other_offsets_other_windows_or_none)
{
    job_run((struct job){3, .body = asymmetry_body});
}

TEST(memory_that_cannot_be_shared_is_staged)
{
    job_run((struct job){3, .body = unshareable_body});
}

TEST(new_memory_at_a_windows_address_is_not_that_window)
{
    job_run((struct job){2, .body = stale_body});
}

TEST(ranks_may_use_different_allocators)
{
    SKIP_UNLESS(test_backend() != ON_HOST, "the host has one kind of shareable memory");
    job_run((struct job){3, .body = mixed_kinds_body});
}

TEST_MAIN(cmocka_unit_test(other_offsets_other_windows_or_none),
          cmocka_unit_test(memory_that_cannot_be_shared_is_staged),
          cmocka_unit_test(new_memory_at_a_windows_address_is_not_that_window),
          cmocka_unit_test(ranks_may_use_different_allocators))
