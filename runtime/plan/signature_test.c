/* What a signature tells apart, its bits, which cross the network, and how it reads. */
#include "runtime/plan/signature.h"

#include "tests/support/job.h"

static const struct tutti_request sum = {
    .kind = TUTTI_ALL_REDUCE, .count = 8, .type = TUTTI_FLOAT32, .op = TUTTI_SUM};
static const struct tutti_work packets = {.blocks = 1, .is_packet = true};

static bool is_like_the_sum(struct tutti_request request, struct tutti_work work)
{
    struct tutti_pair ours = tutti_signature_of(&sum, &packets);
    struct tutti_pair theirs = tutti_signature_of(&request, &work);
    return ours.low == theirs.low && ours.high == theirs.high;
}

static const char *text_of(struct tutti_request request, struct tutti_work work, bool plan)
{
    static char text[TUTTI_CALL_TEXT];
    tutti_signature_describe(tutti_signature_of(&request, &work), plan, text, sizeof text);
    return text;
}

TEST(the_bits_of_a_small_sum)
{
    struct tutti_pair signature = tutti_signature_of(&sum, &packets);
    assert_int_equal(signature.low, 0xa0e1);
    assert_int_equal(signature.high, 8);
}

TEST(every_field_counts)
{
    struct tutti_request requests[] = {sum, sum, sum, sum, sum};
    struct tutti_work works[] = {packets, packets, packets, packets};
    requests[0].kind = TUTTI_REDUCE_SCATTER;
    requests[1].count = 9;
    requests[2].type = TUTTI_INT32;
    requests[3].op = TUTTI_MAX;
    requests[4].root = 1;
    works[0].blocks = 2;
    works[1].is_packet = false;
    works[2].route.receivers.count = 2;
    works[3].staged_multicast = true;
    assert_true(is_like_the_sum(sum, packets));
    for (size_t index = 0; index < TUTTI_COUNT(requests); index++) {
        assert_false(is_like_the_sum(requests[index], packets));
    }
    for (size_t index = 0; index < TUTTI_COUNT(works); index++) {
        assert_false(is_like_the_sum(sum, works[index]));
    }
}

TEST(a_copy_is_compared_by_its_bytes)
{
    struct tutti_request floats = {
        .kind = TUTTI_ALL_GATHER, .count = 8, .type = TUTTI_FLOAT32, .op = TUTTI_NO_OP};
    struct tutti_request bytes = {
        .kind = TUTTI_ALL_GATHER, .count = 32, .type = TUTTI_INT8, .op = TUTTI_NO_OP};
    assert_int_equal(tutti_signature_of(&floats, &packets).low,
                     tutti_signature_of(&bytes, &packets).low);
    assert_int_equal(tutti_signature_of(&floats, &packets).high, 32);
}

TEST(the_largest_values_survive_and_leave_the_tags_free)
{
    struct tutti_request request = {.kind = TUTTI_OVERLAP_REDUCE_SCATTER,
                                    .count = TUTTI_BYTES_LIMIT,
                                    .type = TUTTI_FLOAT8_E5M2,
                                    .op = TUTTI_SCALED_SUM,
                                    .rows = INT32_MAX};
    struct tutti_work work = {.blocks = TUTTI_BLOCK_LIMIT, .staged_multicast = true};
    struct tutti_pair signature = tutti_signature_of(&request, &work);
    assert_int_equal((signature.low | signature.high) >> 56, 0);
    assert_string_equal(text_of(request, work, true),
                        "overlap_reduce_scatter(count 281474976710656, float8_e5m2, scaled sum, "
                        "2147483647 rows) on 64 blocks by multicast");
}

TEST(how_calls_read)
{
    struct tutti_request request = {
        .kind = TUTTI_BROADCAST, .count = 5, .type = TUTTI_FLOAT16, .op = TUTTI_NO_OP, .root = 3};
    char text[2 * TUTTI_CALL_TEXT];
    assert_string_equal(text_of(request, packets, false), "broadcast(10 bytes, root 3)");
    request.kind = TUTTI_SEND;
    assert_string_equal(text_of(request, packets, false), "send(10 bytes, peer 3)");
    tutti_call_describe(tutti_signature_of(&sum, &packets), 7, text, sizeof text);
    assert_string_equal(text, "collective 7, all_reduce(count 8, float32, sum)");
    tutti_call_describe((struct tutti_pair){0, 0}, 7, text, sizeof text);
    assert_string_equal(text, "a send or receive, or a wait for a signal");
}

TEST_MAIN(cmocka_unit_test(the_bits_of_a_small_sum), cmocka_unit_test(every_field_counts),
          cmocka_unit_test(a_copy_is_compared_by_its_bytes),
          cmocka_unit_test(the_largest_values_survive_and_leave_the_tags_free),
          cmocka_unit_test(how_calls_read))
