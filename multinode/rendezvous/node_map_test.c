/* Grouping ranks into nodes. */
#include "multinode/rendezvous/node_map.h"

#include "tests/support/job.h"

static uint64_t keys[TUTTI_MAX_RANKS];

/* It also checks that the map's two directions agree. */
static struct tutti_node_map map_of(const uint64_t *rank_keys, int ranks)
{
    struct tutti_node_map map;
    struct tutti_error error;
    assert_int_equal(tutti_node_map_create(&map, rank_keys, ranks, &error), TUTTI_OK);
    for (int rank = 0; rank < ranks; rank++) {
        struct tutti_location location = map.locations[rank];
        assert_in_range(location.index, 0, tutti_node_size(&map, location.node) - 1);
        assert_int_equal(tutti_node_members(&map, location.node)[location.index], rank);
    }
    return map;
}

TEST(nodes_are_numbered_by_their_lowest_ranks)
{
    const int members[] = {0, 2, 5, 1, 4, 3};
    const int firsts[] = {0, 3, 5, 6};
    struct tutti_node_map map = map_of((const uint64_t[]){9, 7, 9, 8, 7, 9}, 6);
    assert_int_equal(map.nodes, 3);
    assert_int_equal(map.smallest, 1);
    assert_int_equal(map.largest, 3);
    assert_memory_equal(map.members, members, sizeof members);
    assert_memory_equal(map.firsts, firsts, sizeof firsts);
    tutti_node_map_release(&map);
}

TEST(a_lone_node_has_up_to_32_ranks)
{
    struct tutti_node_map map = map_of(NULL, 32);
    assert_int_equal(map.nodes, 1);
    assert_int_equal(map.smallest, 32);
    tutti_node_map_release(&map);
    map = map_of(NULL, 33);
    assert_int_equal(map.nodes, 3);
    assert_int_equal(map.smallest, 1);
    assert_int_equal(map.largest, 16);
    tutti_node_map_release(&map);
}

TEST(beside_another_node_a_machine_is_cut_at_16_ranks)
{
    struct tutti_node_map map = map_of((const uint64_t[20]){[3] = 1}, 20);
    assert_int_equal(map.nodes, 3);
    assert_int_equal(tutti_node_size(&map, 0), 16);
    assert_int_equal(tutti_node_size(&map, 1), 1);
    assert_int_equal(*tutti_node_members(&map, 2), 17);
    tutti_node_map_release(&map);
}

TEST(there_are_at_most_1024_nodes)
{
    struct tutti_error error;
    for (int rank = 0; rank < TUTTI_MAX_RANKS; rank++) {
        keys[rank] = (uint64_t)rank % 1024;
    }
    struct tutti_node_map map = map_of(keys, TUTTI_MAX_RANKS);
    assert_int_equal(map.nodes, 1024);
    assert_int_equal(map.largest, TUTTI_MAX_RANKS / 1024);
    tutti_node_map_release(&map);
    keys[TUTTI_MAX_RANKS - 1] = 1024;
    assert_int_equal(tutti_node_map_create(&map, keys, TUTTI_MAX_RANKS, &error), TUTTI_ERROR_USAGE);
    assert_string_equal(error.text, "the ranks are on 1025 nodes, and the limit is 1024");
    tutti_node_map_release(&map);
}

TEST_MAIN(cmocka_unit_test(nodes_are_numbered_by_their_lowest_ranks),
          cmocka_unit_test(a_lone_node_has_up_to_32_ranks),
          cmocka_unit_test(beside_another_node_a_machine_is_cut_at_16_ranks),
          cmocka_unit_test(there_are_at_most_1024_nodes))
