/* A pool of host memory, which needs no driver. */
#include "runtime/device/pool.h"

#include <unistd.h>

#include "tests/support/calls.h"

static struct tutti_pool pool = TUTTI_POOL_INIT(TUTTI_POOL_HOST);

static struct tutti_pool_block *take(size_t bytes)
{
    struct tutti_pool_block *block = NULL;
    struct tutti_error error;
    assert_int_equal(tutti_pool_take(&pool, bytes, &block, &error), TUTTI_OK);
    return block;
}

TEST(sizes_are_rounded_up_to_a_power_of_two_from_512)
{
    const size_t sizes[][2] = {{0, 512}, {512, 512}, {513, 1024}, {(1 << 20) + 1, 2 << 20}};
    for (size_t index = 0; index < TUTTI_COUNT(sizes); index++) {
        struct tutti_pool_block *block = take(sizes[index][0]);
        assert_int_equal(block->bytes, sizes[index][1]);
        tutti_pool_give(&pool, block);
    }
}

TEST(a_block_of_a_page_or_more_shares_no_page)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    struct tutti_pool_block *blocks[] = {take(1), take(page), take(1), take(3 * page)};
    assert_int_equal((uintptr_t)blocks[1]->memory % page, 0);
    assert_int_equal((uintptr_t)blocks[3]->memory % page, 0);
    for (size_t index = 0; index < TUTTI_COUNT(blocks); index++) {
        tutti_pool_give(&pool, blocks[index]);
    }
}

TEST(a_returned_block_serves_the_next_request_of_its_size_only)
{
    struct tutti_pool_block *first = take(16384);
    struct tutti_pool_block *second = take(16384);
    assert_ptr_not_equal(first->memory, second->memory);
    tutti_pool_give(&pool, second);
    tutti_pool_give(&pool, first);
    tutti_pool_give(&pool, NULL);
    struct tutti_pool_block *smaller = take(8192);
    assert_true(smaller != first && smaller != second);
    assert_ptr_equal(take(8193), first);
    assert_null(first->next);
    tutti_pool_give(&pool, first);
    tutti_pool_give(&pool, smaller);
}

TEST_MAIN(cmocka_unit_test(sizes_are_rounded_up_to_a_power_of_two_from_512),
          cmocka_unit_test(a_block_of_a_page_or_more_shares_no_page),
          cmocka_unit_test(a_returned_block_serves_the_next_request_of_its_size_only))
