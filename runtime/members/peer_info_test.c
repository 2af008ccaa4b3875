/* What follows from a table of the ranks' records. */
#include "runtime/members/peer_info.h"

#include <stdlib.h>

#include "base/environment.h"
#include "tests/support/calls.h"

enum {
    RANKS = 8
};

static struct tutti_peer_info all[RANKS];
static struct tutti_members members;
static struct tutti_agreed agreed;
static struct tutti_error error;

/* Eight ranks, which take that many GPUs of 132 multiprocessors in turn. */
static void fill(int gpus)
{
    struct tutti_settings settings;
    assert_int_equal(tutti_settings_read(&settings, &error), TUTTI_OK);
    for (int rank = 0; rank < RANKS; rank++) {
        all[rank] = (struct tutti_peer_info){.settings = settings,
                                             .gpu = {{(char)(rank % gpus)}},
                                             .on_gpu = 1,
                                             .processors = 132,
                                             .mps_percentage = 100,
                                             .has_multicast = 1};
    }
}

/* As rank 0. `nodes` has a key for each rank, or is NULL for one node. */
static tutti_status agree(const uint64_t *nodes)
{
    members = (struct tutti_members){.ranks = RANKS, .settings = all[0].settings};
    assert_int_equal(tutti_node_map_create(&members.map, nodes, RANKS, &error), TUTTI_OK);
    tutti_status status = tutti_members_agree(&members, all, &agreed, &error);
    tutti_node_map_release(&members.map);
    free(members.contacts);
    return status;
}

static uint32_t agreed_blocks(const uint64_t *nodes)
{
    assert_int_equal(agree(nodes), TUTTI_OK);
    return agreed.max_blocks;
}

TEST(ranks_with_a_gpu_each_get_the_default_and_multicast)
{
    fill(RANKS);
    assert_int_equal(agreed_blocks(NULL), 32);
    assert_true(agreed.gpus_differ && agreed.all_have_multicast);
    all[5].has_multicast = 0;
    all[6].max_blocks = 12;
    assert_int_equal(agreed_blocks(NULL), 12);
    assert_false(agreed.all_have_multicast);
}

TEST(ranks_on_one_gpu_fit_on_it_together)
{
    fill(1);
    assert_int_equal(agreed_blocks(NULL), 132 / RANKS / 2);
    assert_false(agreed.gpus_differ);
    all[3].settings.of[TUTTI_SET_MAX_BLOCKS] = 64;
    assert_int_equal(agreed_blocks(NULL), 132 / RANKS);
}

TEST(a_share_from_mps_is_not_divided_again)
{
    fill(1);
    for (int rank = 0; rank < RANKS; rank++) {
        all[rank].processors = 16;
        all[rank].mps_percentage = 12;
        all[rank].max_blocks = 32;
    }
    assert_int_equal(agreed_blocks(NULL), 16);
}

TEST(a_rank_of_another_node_counts_if_it_shares_the_gpu)
{
    fill(2);
    assert_int_equal(agreed_blocks((const uint64_t[]){1, 1, 2, 2, 3, 3, 4, 4}), 132 / 4 / 2);
    assert_false(agreed.gpus_differ);
}

TEST(the_age_is_above_that_of_every_ranks_earlier_communicators)
{
    fill(RANKS);
    all[2].latest_age = 41;
    assert_int_equal(agree(NULL), TUTTI_OK);
    assert_int_equal(members.age, 42);
    assert_int_equal(tutti_peer_info_of(&members, &(struct tutti_device){0}).latest_age, 42);
}

TEST(a_rank_with_no_gpu_is_named)
{
    fill(RANKS);
    all[4].on_gpu = 0;
    assert_int_equal(agree(NULL), TUTTI_ERROR_USAGE);
    assert_string_equal(error.text, "rank 0 is on a GPU, but rank 4 is on the host back end");
}

TEST_MAIN(cmocka_unit_test(ranks_with_a_gpu_each_get_the_default_and_multicast),
          cmocka_unit_test(ranks_on_one_gpu_fit_on_it_together),
          cmocka_unit_test(a_share_from_mps_is_not_divided_again),
          cmocka_unit_test(a_rank_of_another_node_counts_if_it_shares_the_gpu),
          cmocka_unit_test(the_age_is_above_that_of_every_ranks_earlier_communicators),
          cmocka_unit_test(a_rank_with_no_gpu_is_named))
