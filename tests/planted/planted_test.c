/* Builds of the library with a bug planted in each. The conformance suite must catch every one. */
#include "tests/support/command.h"

static int run_suite(const char *environment)
{
    return command_run("SIM_MACHINE=hgx SIM_DELAYS=1 TEST_RANKS=8 LD_LIBRARY_PATH=tests/sim %s "
                       "tests/conformance_test forced_staged",
                       environment);
}

TEST(with_no_bug_it_passes)
{
    assert_int_equal(run_suite(""), 0);
}

TEST(a_dropped_wait)
{
    assert_int_not_equal(run_suite("LD_LIBRARY_PATH=tests/sim/drops_a_wait:tests/sim"), 0);
    assert_true(command_count("of the output is") + command_count("disagree") > 0);
}

TEST(a_missing_access_grant)
{
    assert_int_not_equal(run_suite("LD_PRELOAD=tests/planted/libno_grant.so"), 0);
    assert_output_has("was not given access");
}

TEST(a_bind_before_all_devices_are_added)
{
    assert_int_not_equal(run_suite("LD_PRELOAD=tests/planted/libearly_bind.so"), 0);
    assert_output_has("bound before all devices were added");
}

TEST_MAIN(cmocka_unit_test(with_no_bug_it_passes), cmocka_unit_test(a_dropped_wait),
          cmocka_unit_test(a_missing_access_grant),
          cmocka_unit_test(a_bind_before_all_devices_are_added))
