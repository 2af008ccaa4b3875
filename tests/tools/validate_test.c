/* tutti doctor --full, on the host back end and the simulated driver. */
#include <stdlib.h>

#include "tests/support/command.h"
#include "tools/validate/documents.h"
#include "tools/validate/gpudirect.h"

#define REPORT "$TEST_TMPDIR/report"
#define FULL " bundle/bin/tutti doctor --full --ranks 3 --stress 0 --report " REPORT
#define ON_HGX "LD_LIBRARY_PATH=tests/sim:$LD_LIBRARY_PATH SIM_MACHINE=hgx"

static void assert_outcome(const char *path, const char *outcome)
{
    char text[128];
    snprintf(text, sizeof text, "{\"name\": \"%s\", \"outcome\": \"%s\"", path, outcome);
    assert_output_has(text);
}

static void read_report(const char *ending)
{
    assert_int_equal(command_run("cat " REPORT ".%s", ending), 0);
}

TEST(the_host_passes_beside_another_library)
{
    assert_int_equal(command_run("TUTTI_BACKEND=host" FULL " --against bundle/lib/libnccl.so.2"),
                     0);
    assert_output_has("[20/20,");
    assert_output_has("verdict: 8 paths passed. That is all");
    read_report("json");
    assert_outcome("two nodes, TCP", "passed");
    assert_outcome("staged multicast", "not offered");
    assert_output_has("\"sound\": true");
    assert_true(command_count("\"ratio\"") >= 12);
    read_report("html");
    assert_int_equal(command_count("<polyline"), 12);
    assert_int_equal(command_count("http") + command_count("src="), 0);
}

/* The library's own test at init sums only float32, so it misses this. */
TEST(a_switch_that_sums_wrongly_is_found_and_its_setting_named)
{
    assert_int_equal(command_run(ON_HGX " SIM_FAULT=miscounts:bfloat16" FULL " --against none"), 1);
    assert_output_has("staged multicast: tutti: wrong result on rank");
    assert_output_has("This turns off what has failed: export TUTTI_MULTICAST=0\n");
    read_report("json");
    assert_outcome("staged multicast", "failed");
    assert_outcome("direct multicast", "not run");
    assert_outcome("direct, CUDA IPC windows", "passed");
    assert_outcome("heap in host memory", "passed");
    assert_int_equal(
        command_run(
            ON_HGX
            " SIM_FAULT=miscounts:bfloat16 TUTTI_MULTICAST=0 "
            "TUTTI_MULTICAST_BYTES=0 bundle/bin/tutti bench --ranks 3 --types bfloat16 --sizes 1M"),
        0);
}

/* Jobs pass over a missing NCCL_TOPO_FILE, so the report's map must do that too. */
TEST(the_simulated_hgx_passes_though_the_other_library_is_broken)
{
    assert_int_equal(
        command_run(ON_HGX " NCCL_TOPO_FILE=absent.xml" FULL " --against tests/tools/libidle.so"),
        0);
    assert_output_has("verdict: 16 paths passed. That is all");
    read_report("html");
    assert_output_has("It did not run beside");
    assert_int_equal(command_count("<rect class='gpu'"), 8);
    assert_int_equal(command_count("<path class='nvlink'"), 8);
}

/* The library stages such a window with no warning. The user's setting must not hide any path. */
TEST(a_window_that_cannot_be_opened_is_a_failure)
{
    assert_int_equal(command_run(ON_HGX
                                 " SIM_FAULT=fails:cuIpcGetMemHandle TUTTI_PROTOCOL=staged" FULL
                                 " --ranks 2 --against none"),
                     1);
    assert_output_has(
        "verdict: 14 paths passed. Failed: direct, CUDA IPC windows; direct, cudaMalloc memory.\n");
    assert_output_has("took another path");
}

TEST(a_driver_that_does_not_start_still_gets_its_report)
{
    assert_int_equal(command_run(ON_HGX " SIM_FAULT=old:driver" FULL), 1);
    read_report("html");
    assert_output_has("it is for CUDA 12.2");
    assert_output_has("0 paths passed. Not run: default settings;");
}

TEST(names_are_escaped)
{
    static struct validation validation;
    const char name[] = "<x a='\"&";
    char *const fields[] = {validation.host,
                            validation.baseline,
                            validation.results.device,
                            validation.tests[3].cause,
                            validation.machine.gpus[0].pci.name,
                            validation.machine.gpus[0].pci.bus_id,
                            validation.machine.nics[0].pci.name,
                            validation.findings.list[0].seen};
    char path[PATH_MAX];
    for (size_t index = 0; index < TUTTI_COUNT(fields); index++) {
        memcpy(fields[index], name, sizeof name);
    }
    validation.machine.gpu_count = validation.machine.nic_count = validation.machine.numa_count = 1;
    validation.findings.count = 1;
    validation.benchmark.outcome = PASSED;
    snprintf(path, sizeof path, "%s/report.html", getenv("TEST_TMPDIR"));
    FILE *file = fopen(path, "w");
    validate_write_page(file, &validation);
    fclose(file);
    read_report("html");
    assert_int_equal(command_count("<x"), 0);
    assert_int_equal(command_count("&#60;x a=&#39;&#34;&#38;"), TUTTI_COUNT(fields) + 1);
}

TEST(gpudirect_is_advised_and_saved_only_if_it_passes_and_gains)
{
    static struct validation validation;
    const struct {
        struct test_result result;
        const char *advice;
    } cases[] = {
        {{.outcome = FAILED, .timed_seconds = 1e-3}, NULL},
        {{.outcome = PASSED, .timed_seconds = 3e-3},
         "3.00 ms with GPUDirect, and 2.00 ms without. Leave it off."},
        {{.outcome = PASSED, .timed_seconds = 1e-3}, "TUTTI_GPUDIRECT=1 turns it on."},
    };
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/gpudirect.conf", getenv("TEST_TMPDIR"));
    validation.tests[GPUDIRECT_PATH - 1].timed_seconds = 2e-3;
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        char text[256] = "";
        assert_int_not_equal(command_run("test -e %s", path), 0);
        validation.tests[GPUDIRECT_PATH] = cases[index].result;
        gpudirect_describe(&validation, text, sizeof text);
        assert_true(cases[index].advice != NULL ? strstr(text, cases[index].advice) != NULL
                                                : text[0] == '\0');
        gpudirect_save(&validation, path);
    }
    assert_int_equal(
        command_run("TUTTI_BACKEND=host NCCL_CONF_FILE=%s bundle/bin/tutti doctor", path), 0);
    assert_output_has("TUTTI_GPUDIRECT=1");
}

TEST(bad_options_are_refused_before_any_work)
{
    const char *const cases[][2] = {
        {"--ranks 2", "need --full"},
        {"--full --ranks 1", "--ranks is \"1\", expected 2 to 32"},
        {"--full --report " REPORT " --save absent/file", "--save cannot create absent/file"},
        {"--full --report absent/report", "cannot write absent/report.html: No such file"},
        {"--full --report " REPORT " --against absent.so", "cannot find absent.so"},
    };
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        assert_int_equal(command_run("bundle/bin/tutti doctor %s", cases[index][0]), 2);
        assert_output_has(cases[index][1]);
        assert_int_equal(command_count("[ 1/"), 0);
    }
}

TEST_MAIN(cmocka_unit_test(the_host_passes_beside_another_library),
          cmocka_unit_test(a_switch_that_sums_wrongly_is_found_and_its_setting_named),
          cmocka_unit_test(the_simulated_hgx_passes_though_the_other_library_is_broken),
          cmocka_unit_test(a_window_that_cannot_be_opened_is_a_failure),
          cmocka_unit_test(a_driver_that_does_not_start_still_gets_its_report),
          cmocka_unit_test(names_are_escaped),
          cmocka_unit_test(gpudirect_is_advised_and_saved_only_if_it_passes_and_gains),
          cmocka_unit_test(bad_options_are_refused_before_any_work))
