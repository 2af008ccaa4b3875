/* The report of a rank that waits for no other rank. */
#include "runtime/watchdog/hang_report.h"

#include "base/system.h"
#include "tests/support/job.h"

static struct tutti_error report_on(int nodes)
{
    struct tutti_members members = {.ranks = 2, .map = {.nodes = nodes}};
    struct tutti_host_flags flags = {.abort = 0};
    struct tutti_health health = {.members = &members, .flags = &flags};
    struct tutti_hang_report report = {.health = &health, .fails = true};
    tutti_hang_report_start(&report);
    while (report.is_running) {
        tutti_sleep(0.001);
    }
    return health.host_error;
}

TEST(on_one_node_it_blames_its_blocks)
{
    struct tutti_error error = report_on(1);
    assert_int_equal(count_in(error.text, "for blocks of its own"), 1);
}

TEST(across_nodes_it_also_blames_its_couriers)
{
    struct tutti_error error = report_on(2);
    assert_int_equal(count_in(error.text, "for its own couriers, or blocks of its own"), 1);
}

TEST_MAIN(cmocka_unit_test(on_one_node_it_blames_its_blocks),
          cmocka_unit_test(across_nodes_it_also_blames_its_couriers))
