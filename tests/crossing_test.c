/* Plans collectives for more ranks than a test can start, and checks that the plans fit together.
 */
#include <stdlib.h>

#include "kernels/route.h"
#include "runtime/across/crossing.h"
#include "runtime/plan.h"
#include "tests/support/job.h"

enum {
    MIB = 1 << 20
};

static uint64_t keys[TUTTI_MAX_RANKS]; /* of each rank's node */

/* For each rank, a hash of what it sends minus a hash of what the others expect from it. */
static uint64_t balances[TUTTI_MAX_RANKS];

/* A wire's parcels go by step, and then in the order of their ports. */
static void weigh_ports(const struct tutti_scribe *scribe)
{
    static uint32_t numbers[TUTTI_MAX_RANKS][2];
    const struct tutti_port *ports = (const struct tutti_port *)scribe->ports.at;
    const struct tutti_order *order = &scribe->relay.order;
    memset(numbers, 0, sizeof numbers);
    for (const struct tutti_port *port = ports; port < ports + order->ports; port++) {
        uint32_t me = (uint32_t)scribe->rank;
        uint64_t facts[] = {port->is_send ? port->peer : me,
                            numbers[port->peer][port->is_send]++,
                            port->bytes,
                            port->first,
                            order->segment_bytes,
                            order->rounds,
                            order->couriers};
        uint64_t hash = tutti_hash(0, facts, sizeof facts);
        balances[port->is_send ? me : port->peer] += port->is_send ? hash : -hash;
    }
}

static void check_room(const struct tutti_scribe *scribe)
{
    assert_true(scribe->depot_used <= scribe->depot_bytes);
    assert_true(scribe->relay.order.ports <=
                tutti_min(TUTTI_PORT_LIMIT, 4 * scribe->atlas->ranks + 64));
    assert_true(scribe->relay.steps >= scribe->relay.order.end_step + scribe->relay.work.lag);
    for (uint32_t peer = 0; peer < scribe->world->ranks; peer++) {
        assert_true(scribe->given[peer] <= scribe->heap_rings &&
                    scribe->taken[peer] <= scribe->heap_rings);
    }
    assert_true((uint64_t)scribe->world->ranks * scribe->heap_rings * scribe->ring_bytes <=
                scribe->world->heap_bytes / 4);
}

static void check_call(const struct tutti_atlas *atlas, enum tutti_kind kind, uint64_t count)
{
    struct tutti_request request = {.kind = kind,
                                    .count = count,
                                    .type = TUTTI_INT8,
                                    .root = atlas->ranks / 3,
                                    .op = tutti_shapes[kind].reduces ? TUTTI_SUM : TUTTI_NO_OP};
    struct tutti_world world = {.heap_bytes = 48 * MIB};
    struct tutti_scribe scribe = {atlas, &world, .depot_bytes = 16 * MIB, .segment_limit = MIB,
                                  .couriers = 4};
    struct tutti_words items = {0};
    struct tutti_error error;
    for (scribe.rank = 0; scribe.rank < atlas->ranks; scribe.rank++) {
        world.rank = (uint32_t)atlas->seats[scribe.rank].index;
        world.ranks = (uint32_t)tutti_node_size(atlas, atlas->seats[scribe.rank].node);
        tutti_words_clear(&items);
        assert_int_equal(tutti_plan_crossing(&scribe, &request, 32, &items, &error), TUTTI_OK);
        check_room(&scribe);
        weigh_ports(&scribe);
    }
    for (int rank = 0; rank < atlas->ranks; rank++) {
        assert_int_equal(balances[rank], 0);
    }
    tutti_scribe_release(&scribe);
    tutti_words_release(&items);
}

static void check_layout(int ranks)
{
    struct tutti_atlas atlas;
    struct tutti_error error;
    assert_int_equal(tutti_atlas_draw(&atlas, keys, ranks, &error), TUTTI_OK);
    for (enum tutti_kind kind = 0; kind <= TUTTI_ALL_TO_ALL; kind++) {
        check_call(&atlas, kind, 1000);
        check_call(&atlas, kind, 100 * MIB + 1);
    }
    tutti_atlas_release(&atlas);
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
    struct tutti_atlas atlas;
    struct tutti_error error;
    for (int rank = 0; rank <= TUTTI_NODE_LIMIT; rank++) {
        keys[rank] = (uint64_t)rank;
    }
    assert_int_equal(tutti_atlas_draw(&atlas, keys, TUTTI_NODE_LIMIT + 1, &error),
                     TUTTI_ERROR_USAGE);
    assert_non_null(strstr(error.text, "1025 nodes, and the limit is 1024"));
    tutti_atlas_release(&atlas);
}

TEST(every_heap_has_the_staging_that_other_nodes_count_on)
{
    for (uint32_t bytes = 2 << 20; bytes <= 1 << 30; bytes += 2 << 20) {
        for (uint32_t ranks = 1; ranks <= TUTTI_NODE_RANKS; ranks++) {
            struct tutti_world world = {.heap_bytes = bytes, .ranks = ranks};
            tutti_plan_heap(&world);
            assert_true(world.staging_bytes >= tutti_plan_least_staging(&world));
            assert_true(world.staging_offset + 2 * world.staging_bytes <= bytes);
        }
    }
}

TEST_MAIN(cmocka_unit_test(uneven_nodes),
          cmocka_unit_test(every_heap_has_the_staging_that_other_nodes_count_on),
          cmocka_unit_test(the_most_ranks_on_the_most_nodes),
          cmocka_unit_test(one_node_too_many_is_refused))
