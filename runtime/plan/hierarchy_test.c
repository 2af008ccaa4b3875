/* Plans collectives for more ranks than a test can start, and checks that their plans match. */
#include <stdlib.h>

#include "kernels/abi/route.h"
#include "runtime/plan/hierarchy.h"
#include "tests/support/job.h"

enum {
    MIB = 1 << 20
};

static uint64_t keys[TUTTI_MAX_RANKS]; /* of each rank's node */

/* For each rank, a hash of what it sends minus a hash of what the others expect from it. */
static uint64_t balances[TUTTI_MAX_RANKS];

/* A connection's requests go by step, and then in the order of their transfers. */
static void weigh_transfers(const struct tutti_builder *builder)
{
    static uint32_t numbers[TUTTI_MAX_RANKS][2];
    const struct tutti_net_transfer *transfers =
        (const struct tutti_net_transfer *)builder->transfers.at;
    const struct tutti_net_op *net_op = &builder->relay.net_op;
    memset(numbers, 0, sizeof numbers);
    for (const struct tutti_net_transfer *transfer = transfers;
         transfer < transfers + net_op->transfers; transfer++) {
        uint32_t me = (uint32_t)builder->rank;
        uint64_t facts[] = {transfer->is_send ? transfer->peer : me,
                            numbers[transfer->peer][transfer->is_send]++,
                            transfer->bytes,
                            transfer->first,
                            net_op->segment_bytes,
                            net_op->rounds,
                            net_op->couriers};
        uint64_t hash = tutti_hash(0, facts, sizeof facts);
        balances[transfer->is_send ? me : transfer->peer] += transfer->is_send ? hash : -hash;
    }
}

static void check_room(const struct tutti_builder *builder)
{
    assert_true(builder->depot_used <= builder->depot_bytes);
    assert_true(builder->relay.net_op.transfers <=
                tutti_min(TUTTI_NET_TRANSFER_LIMIT, 4 * builder->map->ranks + 64));
    assert_true(builder->relay.work.steps >=
                builder->relay.net_op.end_step + builder->relay.work.lag);
    for (uint32_t peer = 0; peer < builder->dev_comm->ranks; peer++) {
        assert_true(builder->sent[peer] <= builder->heap_rings &&
                    builder->received[peer] <= builder->heap_rings);
    }
    assert_true((uint64_t)builder->dev_comm->ranks * builder->heap_rings * builder->ring_bytes <=
                builder->dev_comm->heap_bytes / 4);
}

static void check_call(const struct tutti_node_map *map, enum tutti_kind kind, uint64_t count)
{
    struct tutti_request request = {.kind = kind,
                                    .count = count,
                                    .type = TUTTI_INT8,
                                    .root = map->ranks / 3,
                                    .op = tutti_shapes[kind].reduces ? TUTTI_SUM : TUTTI_NO_OP};
    struct tutti_dev_comm dev_comm = {.heap_bytes = 48 * MIB};
    struct tutti_builder builder = {.map = map,
                                    .dev_comm = &dev_comm,
                                    .depot_bytes = 16 * MIB,
                                    .segment_limit = MIB,
                                    .couriers = 4};
    struct tutti_words items = {0};
    struct tutti_error error;
    for (builder.rank = 0; builder.rank < map->ranks; builder.rank++) {
        dev_comm.rank = (uint32_t)map->locations[builder.rank].index;
        dev_comm.ranks = (uint32_t)tutti_node_size(map, map->locations[builder.rank].node);
        tutti_words_clear(&items);
        assert_int_equal(tutti_plan_hierarchy(&builder, &request, 32, &items, &error), TUTTI_OK);
        check_room(&builder);
        weigh_transfers(&builder);
    }
    for (int rank = 0; rank < map->ranks; rank++) {
        assert_int_equal(balances[rank], 0);
    }
    tutti_builder_release(&builder);
    tutti_words_release(&items);
}

static void check_layout(int ranks)
{
    struct tutti_node_map map;
    struct tutti_error error;
    assert_int_equal(tutti_node_map_create(&map, keys, ranks, &error), TUTTI_OK);
    for (enum tutti_kind kind = 0; kind <= TUTTI_ALL_TO_ALL; kind++) {
        check_call(&map, kind, 1000);
        check_call(&map, kind, 100 * MIB + 1);
    }
    tutti_node_map_release(&map);
}

TEST(uneven_nodes)
{
    for (int nodes = 2; nodes < 70; nodes += 1 + nodes / 6) {
        int ranks = 0;
        for (int node = 0; node < nodes; node++) {
            for (int size = 1 + (15 + node * nodes * 7) % 16; size > 0; size--) {
                keys[ranks++] = (uint64_t)node;
            }
        }
        check_layout(ranks);
    }
}

TEST(the_most_ranks_on_the_most_nodes)
{
    for (int rank = 0; rank < TUTTI_MAX_RANKS; rank++) {
        keys[rank] = (uint64_t)rank % TUTTI_NODE_LIMIT;
    }
    check_layout(TUTTI_MAX_RANKS);
}

TEST(one_node_too_many_is_refused)
{
    struct tutti_node_map map;
    struct tutti_error error;
    for (int rank = 0; rank <= TUTTI_NODE_LIMIT; rank++) {
        keys[rank] = (uint64_t)rank;
    }
    assert_int_equal(tutti_node_map_create(&map, keys, TUTTI_NODE_LIMIT + 1, &error),
                     TUTTI_ERROR_USAGE);
    assert_non_null(strstr(error.text, "1025 nodes, and the limit is 1024"));
    tutti_node_map_release(&map);
}

TEST_MAIN(cmocka_unit_test(uneven_nodes),

          cmocka_unit_test(the_most_ranks_on_the_most_nodes),
          cmocka_unit_test(one_node_too_many_is_refused))
