/* Who sends what to whom, for the routes that the planner makes. */
#include "kernels/abi/route.h"

#include "tests/support/job.h"

static const struct tutti_span all = {0, 4};
static const struct tutti_span root = {2, 1};
static const struct tutti_span others = {3, 3}; /* ranks 3, 0 and 1 */

/* The chunks that the rank pushes, combines and collects in a round, as three digits. */
static uint32_t chunks_of(uint32_t rank, uint32_t ranks, struct tutti_work work)
{
    struct tutti_dev_comm comm = {.rank = rank, .ranks = ranks};
    return 100 * tutti_pushes(&comm, &work) + 10 * tutti_combines(&comm, &work) +
           tutti_collects(&comm, &work);
}

TEST(a_span_wraps_round_the_ranks)
{
    struct tutti_dev_comm member = {.rank = 0, .ranks = 4};
    struct tutti_dev_comm outsider = {.rank = 2, .ranks = 4};
    assert_int_equal(tutti_span_member(&member, others, 2), 1);
    assert_int_equal(tutti_span_index(&member, others, 0), 1);
    assert_true(tutti_span_has_me(&member, others));
    assert_false(tutti_span_has_me(&outsider, others));
    assert_int_equal(tutti_span_peers(&member, others), 2);
    assert_int_equal(tutti_span_peers(&outsider, others), 3);
}

TEST(a_member_starts_after_itself_and_comes_to_itself_last)
{
    struct tutti_dev_comm member = {.rank = 0, .ranks = 4};
    struct tutti_dev_comm outsider = {.rank = 2, .ranks = 4};
    for (uint32_t turn = 0; turn < 3; turn++) {
        assert_int_equal(tutti_span_visit(&member, others, turn), ((uint32_t[]){1, 3, 0})[turn]);
        assert_int_equal(tutti_span_visit(&outsider, others, turn), ((uint32_t[]){3, 0, 1})[turn]);
    }
}

TEST(two_hops_cut_the_last_pieces_short)
{
    struct tutti_route route = {.piece_bytes = 512,
                                .output_stride = 512,
                                .output_bytes = 1100,
                                .senders = all,
                                .owners = all,
                                .receivers = all};
    for (uint32_t owner = 0; owner < 4; owner++) {
        assert_int_equal(tutti_piece_bytes(&route, owner), ((uint32_t[]){512, 512, 76, 0})[owner]);
    }
    assert_int_equal(tutti_output_offset(&route, 1, 2), 1024);
    route.receivers.count = 0;
    assert_int_equal(tutti_piece_bytes(&route, 3), 512);
    assert_int_equal(tutti_output_offset(&route, 1, 2), 512);
}

TEST(a_heap_has_only_the_lanes_and_rings_that_are_written)
{
    struct tutti_dev_comm four = {.ranks = 4};
    struct tutti_dev_comm two = {.ranks = 2};
    struct tutti_route all_reduce = {.senders = all, .owners = all, .receivers = all};
    struct tutti_route reduce = {.senders = all, .owners = others, .receivers = root};
    struct tutti_route scatter = {.senders = root, .owners = all};
    struct tutti_route one_way = {.senders = {0, 2}, .owners = {1, 1}};
    assert_int_equal(tutti_route_lanes(&four, &all_reduce), 4);
    assert_int_equal(tutti_route_rings(&four, &all_reduce), 2);
    assert_int_equal(tutti_route_lanes(&four, &reduce), 4);
    assert_int_equal(tutti_route_rings(&four, &reduce), 1);
    assert_int_equal(tutti_route_lanes(&four, &scatter), 1);
    assert_int_equal(tutti_route_lanes(&two, &one_way), 1);
}

TEST(the_chunks_of_each_phase)
{
    struct tutti_work work = {
        .op = TUTTI_SUM,
        .route = {.input_stride = 512, .senders = all, .owners = all, .receivers = all}};
    assert_int_equal(chunks_of(1, 4, work), 313);
    work.staged_multicast = true; /* the switch reads a rank's own piece from its heap too */
    assert_int_equal(chunks_of(1, 4, work), 413);

    struct tutti_work broadcast = {
        .op = TUTTI_NO_OP,
        .route = {.input_stride = 512, .senders = root, .owners = others, .receivers = others}};
    assert_int_equal(chunks_of(2, 4, broadcast), 300);
    assert_int_equal(chunks_of(0, 4, broadcast), 12);

    struct tutti_work all_gather = {.op = TUTTI_NO_OP, .route = {.senders = all, .owners = all}};
    assert_int_equal(chunks_of(3, 4, all_gather), 103);
}

/* A push with no target would take half of the root's workers from the reduction. */
TEST(the_root_of_a_reduce_on_two_ranks_pushes_nothing)
{
    struct tutti_work work = {.op = TUTTI_SUM, .route = {.senders = {0, 2}, .owners = {1, 1}}};
    assert_int_equal(chunks_of(1, 2, work), 10);
    assert_int_equal(chunks_of(0, 2, work), 100);
}

TEST_MAIN(cmocka_unit_test(a_span_wraps_round_the_ranks),
          cmocka_unit_test(a_member_starts_after_itself_and_comes_to_itself_last),
          cmocka_unit_test(two_hops_cut_the_last_pieces_short),
          cmocka_unit_test(a_heap_has_only_the_lanes_and_rings_that_are_written),
          cmocka_unit_test(the_chunks_of_each_phase),
          cmocka_unit_test(the_root_of_a_reduce_on_two_ranks_pushes_nothing))
