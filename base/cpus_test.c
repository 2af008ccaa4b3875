/* CPU quotas, in a made-up /proc and /sys. A quota of one CPU shows on any machine with two. */
#include "base/cpus.h"

#include <stdlib.h>
#include <unistd.h>

#include "tests/support/command.h"

/* The process is in the cgroup pod/job. The script runs at the top of the cgroups. */
static int usable_after(const char *script)
{
    assert_int_equal(
        command_run("cd $TEST_TMPDIR && rm -rf sys && mkdir -p proc/self sys/fs/cgroup/pod/job && "
                    "printf '1:name=x:/\\n0::/pod/job\\n' >proc/self/cgroup && cd sys/fs/cgroup && "
                    "mkdir cpu && echo 100000 >cpu/cpu.cfs_period_us && %s",
                    script),
        0);
    return tutti_usable_cpus(getenv("TEST_TMPDIR"));
}

TEST(the_lowest_quota_above_the_process_counts)
{
    int all = (int)sysconf(_SC_NPROCESSORS_ONLN);
    SKIP_UNLESS(all > 1, "the machine has one CPU");
    assert_int_equal(usable_after("true"), all);
    assert_int_equal(usable_after("echo max 100000 >pod/job/cpu.max"), all);
    assert_int_equal(usable_after("echo 900000000 100000 >pod/job/cpu.max"), all);
    assert_int_equal(usable_after("echo 200000 100000 >pod/job/cpu.max"), 2);
    assert_int_equal(usable_after("echo 150000 100000 >pod/job/cpu.max"), 1);
    assert_int_equal(usable_after("echo 1000 100000 >cpu.max"), 1);
    assert_int_equal(
        usable_after("echo 200000 100000 >pod/job/cpu.max && echo 50000 50000 >pod/cpu.max"), 1);
    assert_int_equal(usable_after("echo -1 >cpu/cpu.cfs_quota_us"), all);
    assert_int_equal(usable_after("echo 100000 >cpu/cpu.cfs_quota_us"), 1);
}

TEST_MAIN(cmocka_unit_test(the_lowest_quota_above_the_process_counts))
