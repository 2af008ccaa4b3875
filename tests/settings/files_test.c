/* NCCL's configuration files. A test's home is its scratch folder, and its /etc a private mount. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/command.h"

/* The values in force, without the places that they come from. */
#define CURRENT " $TUTTI settings --current | sed 's/ (.*)$//'"
#define IN_SCRATCH                                                                \
    "export TUTTI=$PWD/bundle/bin/tutti; cd $TEST_TMPDIR && unset TUTTI_BACKEND " \
    "NCCL_SOCKET_IFNAME && "

static void expect_output(int status, const char *expected)
{
    assert_string_equal(command_output(), expected);
    assert_int_equal(status, 0);
}

TEST(the_named_file_takes_the_place_of_the_one_at_home)
{
    scratch_file(".nccl.conf", "NCCL_IB_HCA=home\nNCCL_HOSTID=home\n");
    scratch_file("named", "NCCL_IB_HCA=named\n");
    expect_output(command_run(IN_SCRATCH "HOME=$PWD NCCL_CONF_FILE=" CURRENT),
                  "NCCL_HOSTID=home\nNCCL_IB_HCA=home\n");
    expect_output(command_run(IN_SCRATCH "HOME=$PWD NCCL_CONF_FILE=named" CURRENT),
                  "NCCL_IB_HCA=named\n");
    expect_output(command_run(IN_SCRATCH "rm .nccl.conf && HOME=$PWD" CURRENT), "");
    expect_output(command_run(IN_SCRATCH "env -u HOME" CURRENT), "");
}

TEST(the_environment_comes_first_and_then_the_first_line)
{
    scratch_file("named", "TUTTI_HOSTID=file\nNCCL_IB_HCA=first\nNCCL_IB_HCA=second\nNCCL_IB_TC=1\n"
                          "NCCL_IB_SL=1\nTUTTI_IB_SL=2\nNCCL_MAX_CTAS=3\n");
    expect_output(
        command_run(IN_SCRATCH
                    "NCCL_CONF_FILE=named NCCL_HOSTID=own NCCL_IB_TC=5 NCCL_MAX_CTAS=" CURRENT),
        "NCCL_HOSTID=own\nNCCL_IB_HCA=first\nTUTTI_IB_SL=2\nNCCL_IB_TC=5\n");
}

TEST(the_system_file_comes_last)
{
    SKIP_UNLESS(command_run("unshare -Urm mount -t tmpfs none /etc") == 0,
                "there are no mount namespaces");
    scratch_file("system",
                 "TUTTI_HEAP_BYTES=8M\nTUTTI_HOSTID=system\nNCCL_IB_HCA=system\nNCCL_IB_TC=1\n");
    scratch_file("named", "NCCL_HOSTID=user\nNCCL_IB_HCA=user\n");
    expect_output(
        command_run(IN_SCRATCH
                    "unshare -Urm sh -c 'mount -t tmpfs none /etc && cp system /etc/nccl.conf && "
                    "NCCL_CONF_FILE=named NCCL_IB_TC=5 $TUTTI settings --current'"),
        "TUTTI_HEAP_BYTES=8M (/etc/nccl.conf:1)\nNCCL_HOSTID=user (named:1)\nNCCL_IB_HCA=user "
        "(named:2)\nNCCL_IB_TC=5\n");
}

TEST(a_file_is_read_as_people_save_it)
{
    static const char *const forms[] = {
        "NCCL_HOSTID=a#b c\nNCCL_SOCKET_IFNAME==eth0",
        "NCCL_HOSTID=a#b c\r\n\r\nNCCL_SOCKET_IFNAME==eth0\r\n",
        "NCCL_HOSTID=a#b c\rNCCL_SOCKET_IFNAME==eth0\r",
        "\xef\xbb\xbfNCCL_HOSTID=a#b c\nNCCL_SOCKET_IFNAME==eth0\n",
        "  NCCL_HOSTID = a#b c \t\n \n\tNCCL_SOCKET_IFNAME\t= =eth0 \n",
        ("# NCCL_HOSTID=x\n ; x\nNCCL_HOSTID=a#b c # why\nNCCL_SOCKET_IFNAME==eth0\t#\n"
         "NCCL_NET= # x\n"),
        "export NCCL_HOSTID=\"a#b c\" # why\nexport\tNCCL_SOCKET_IFNAME='=eth0'\n",
    };
    const char expected[] = "NCCL_HOSTID=a#b c\nNCCL_SOCKET_IFNAME==eth0\n";
    for (size_t index = 0; index < TUTTI_COUNT(forms); index++) {
        scratch_file("named", forms[index]);
        expect_output(command_run(IN_SCRATCH "NCCL_CONF_FILE=named" CURRENT), expected);
    }
    expect_output(
        command_run(IN_SCRATCH
                    "iconv -f UTF-8 -t UTF-16 named >wide && NCCL_CONF_FILE=wide" CURRENT),
        expected);
}

TEST(what_cannot_be_read_is_named)
{
    scratch_file("named", "# x\r\nNCCL_DEBUG INFO\r\nNCCL_IB_TC=5\r\nTUTTI_HEAP_BYTE=8M\r\n");
    assert_int_equal(command_run(IN_SCRATCH "NCCL_CONF_FILE=named $TUTTI settings --current"), 0);
    assert_output_has("the line \"NCCL_DEBUG INFO\" (named:2) is ignored");
    assert_output_has("TUTTI_HEAP_BYTE (named:4) is not a setting");
    assert_output_has("NCCL_IB_TC=5 (named:3)");
    const char *const cases[][2] = {{"absent", "absent are ignored: No such file"},
                                    {".", ". are ignored: Is a directory"},
                                    {"/dev/zero", "expected text of at most 1 MiB"}};
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        assert_int_equal(
            command_run(IN_SCRATCH "NCCL_CONF_FILE=%s $TUTTI settings --current", cases[index][0]),
            0);
        assert_output_has(cases[index][1]);
    }
}

TEST(the_doctor_reports_a_bad_value_in_a_file_once)
{
    scratch_file("named", "TUTTI_SOCKET_FAMILY=4\n");
    assert_int_equal(command_run(IN_SCRATCH
                                 "NCCL_CONF_FILE=named TUTTI_BACKEND=host NCCL_SOCKET_IFNAME=lo "
                                 "NCCL_IB_DISABLE=1 $TUTTI doctor"),
                     1);
    assert_int_equal(command_count("TUTTI_SOCKET_FAMILY is \"4\" (named:1)"), 1);
}

static void good_file_body(struct rank *rank)
{
    setenv("NCCL_CONF_FILE", rank->argument, 1);
    setenv("OTHER_KEPT", "own", 1);
    rank->comm = rank_create_comm(rank, NULL);
    const char *set = getenv("OTHER_SET");
    const char *kept = getenv("OTHER_KEPT");
    CHECK(set != NULL && strcmp(set, "file") == 0);
    CHECK(kept != NULL && strcmp(kept, "own") == 0);
}

static void bad_file_body(struct rank *rank)
{
    setenv("NCCL_CONF_FILE", rank->argument, 1);
    tutti_id id = rank_share_id(rank);
    CHECK_STATUS(tutti_comm_create(&rank->comm, &id, 0, 1, NULL), TUTTI_ERROR_ARGUMENT,
                 "named:2), expected a size");
}

TEST(the_library_obeys_a_file_and_passes_on_other_libraries_variables)
{
    const char *path = scratch_file(
        "named", "NCCL_DEBUG=INFO\nNCCL_BUFFSIZE=1\nOTHER_SET=file\nOTHER_KEPT=file\n");
    job_run((struct job){
        .ranks = 2, .body = good_file_body, .argument = path, .bare = true, .no_context = true});
    assert_non_null(strstr(job_log(), " NCCL_BUFFSIZE"));
    path = scratch_file("named", "\nTUTTI_STEP_BYTES=lots\n");
    job_run((struct job){.ranks = 1,
                         .body = bad_file_body,
                         .argument = path,
                         .bare = true,
                         .no_context = true,
                         .warning = "lots"});
}

TEST_MAIN(cmocka_unit_test(the_named_file_takes_the_place_of_the_one_at_home),
          cmocka_unit_test(the_environment_comes_first_and_then_the_first_line),
          cmocka_unit_test(the_system_file_comes_last),
          cmocka_unit_test(a_file_is_read_as_people_save_it),
          cmocka_unit_test(what_cannot_be_read_is_named),
          cmocka_unit_test(the_doctor_reports_a_bad_value_in_a_file_once),
          cmocka_unit_test(the_library_obeys_a_file_and_passes_on_other_libraries_variables))
