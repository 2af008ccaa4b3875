/* Topology files of real machines and bad ones, and the simulated machines through NVML. */
#include <stdio.h>
#include <string.h>

#include "tests/support/command.h"
#include "topology/machine.h"

static struct tutti_machine machine;

static bool read_shared(const char *name, int gpus, int nics, int switches)
{
    struct tutti_error error = {TUTTI_OK, ""};
    char relative[128];
    snprintf(relative, sizeof relative, "topologies/%s.xml", name);
    const char *path = shared_file(relative);
    if (path == NULL) {
        return false;
    }
    if (tutti_machine_read(&machine, path, &error) != TUTTI_OK) {
        fail_msg("%s", error.text);
    }
    assert_int_equal(machine.gpu_count, gpus);
    assert_int_equal(machine.nic_count, nics);
    assert_int_equal(machine.switch_count, switches);
    assert_int_equal(machine.numa_count, 2);
    for (int gpu = 0; gpu < gpus; gpu++) {
        assert_int_equal(machine.gpus[gpu].pci.numa, gpu >= gpus / 2);
    }
    return true;
}

#define READ(...) SKIP_UNLESS(read_shared(__VA_ARGS__), "the topology files are not there")

TEST(dgx2_is_one_fabric)
{
    READ("hwloc-nvidiaDGX2", 16, 0, 12);
    for (int gpu = 1; gpu < 16; gpu++) {
        assert_int_equal(tutti_machine_path(&machine, 0, gpu), TUTTI_PATH_NVSWITCH);
        assert_int_equal(machine.gpus[gpu].nic, TUTTI_NONE);
    }
}

TEST(power8_has_two_pairs)
{
    READ("hwloc-power8gpudistances", 4, 0, 0);
    for (int gpu = 0; gpu < 4; gpu++) {
        assert_int_equal(tutti_machine_path(&machine, gpu, gpu ^ 1), TUTTI_PATH_NVLINK);
        assert_int_equal(tutti_machine_path(&machine, gpu, gpu ^ 2), TUTTI_PATH_NUMA);
    }
}

TEST(g4dn_has_its_nics_on_one_node)
{
    READ("mpibind-g4dnmetal", 8, 2, 0);
    for (int gpu = 0; gpu < 8; gpu++) {
        const struct tutti_nic *nic = &machine.nics[machine.gpus[gpu].nic];
        assert_true(nic->rdma && nic->pci.numa == 1 && machine.gpus[gpu].nvlinks == 0);
        assert_string_equal(nic->pci.name, "rdmap197s0");
    }
}

TEST(p4d_has_a_nic_for_each_pair)
{
    READ("nccl-aws-p4d-24xl-topo", 8, 4, 0);
    for (int gpu = 0; gpu < 8; gpu++) {
        assert_int_equal(machine.gpus[gpu].nic, gpu / 2);
    }
}

TEST(ndv5_has_a_nic_for_each_gpu)
{
    READ("nccl-azure-ndv5-topo", 8, 8, 0);
    for (int gpu = 0; gpu < 8; gpu++) {
        assert_int_equal(machine.gpus[gpu].nic, gpu);
    }
}

static const char sample[] =
    "\xef\xbb\xbf<system>\r\n<cpu numaid=' 3' affinity='1,000000F0'>\r\n"
    "<pci busid='0051:10:00.0' class='0x030200'><gpu><nvlink "
    "target='0051:2A:00.0'/></gpu></pci>\r\n"
    "<pci busid='00000051:2a:00.0' class='0x030200'/>\r\n"
    "<pci busid='0051:30:00.0' class='0x020700'><nic><net name='a\"b'/></nic></pci>\r\n"
    "</cpu></system>";

TEST(threads_stay_within_the_allowed_cpus)
{
    struct tutti_error error;
    cpu_set_t allowed;
    cpu_set_t near;
    assert_int_equal(tutti_machine_read(&machine, scratch_file("sample.xml", sample), &error),
                     TUTTI_OK);
    assert_int_equal(tutti_machine_path(&machine, 0, 1), TUTTI_PATH_NVLINK);
    CPU_ZERO(&allowed);
    CPU_SET(0, &allowed);
    assert_false(tutti_machine_cpus_near(&machine, 0, &allowed, &near));
    CPU_SET(32, &allowed);
    assert_true(tutti_machine_cpus_near(&machine, 0, &allowed, &near));
    assert_true(CPU_COUNT(&near) == 1 && CPU_ISSET(32, &near));
}

TEST(json_gives_each_gpu_its_node_and_nic)
{
    assert_int_equal(
        command_run("bundle/bin/tutti topo --json --file %s", scratch_file("sample.xml", sample)),
        0);
    assert_int_equal(command_count("\"numa\": 3, \"uuid\": null, \"nic\": \"0051:30:00.0\""), 2);
    assert_output_has("\"cpus\": \"4-7,32\"");
    assert_output_has("\"a\\u0022b\"");
}

TEST(a_bad_file_is_named_with_its_line)
{
    const char *const cases[][2] = {
        {"", "bad.xml:1: bad XML"},
        {"<system>\n<cpu numaid='0'>\n</system>", "bad.xml:3: bad XML: mismatched tag"},
        {"\n<html/>", "bad.xml:2: the root element is <html>"},
        {"<system>\n<cpu numaid='one'/></system>", "bad.xml:2: numaid is \"one\""},
        {"<system>\n\n<pci busid='3b:00'/></system>",
         "bad.xml:3: busid is \"3b:00\", expected a PCI address"},
        {"<topology version='2.0'>\n<object type='Nonsense'/></topology>",
         "bad.xml:1: hwloc cannot load"},
    };
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        assert_int_equal(command_run("bundle/bin/tutti topo --file %s",
                                     scratch_file("bad.xml", cases[index][0])),
                         1);
        assert_output_has(cases[index][1]);
    }
    assert_int_equal(command_run("NCCL_TOPO_FILE=absent.xml bundle/bin/tutti topo"), 1);
    assert_output_has("absent.xml: No such file");
}

TEST(nvml_gives_the_paths_of_each_simulated_machine)
{
    const char *const machines[] = {"hgx", "nvlink", "pairs", "pcie"};
    const int counts[][3] = {{56, 0, 0}, {0, 56, 0}, {0, 8, 48}, {0, 0, 56}};
    for (int index = 0; index < 4; index++) {
        assert_int_equal(command_run("SIM_MACHINE=%s LD_LIBRARY_PATH=tests/sim NCCL_TOPO_FILE=%s "
                                     "bundle/bin/tutti topo --json",
                                     machines[index], scratch_file("bare.xml", "<system/>")),
                         0);
        assert_int_equal(command_count("\"nvswitch\""), counts[index][0]);
        assert_int_equal(command_count("\"nvlink\""), counts[index][1]);
        assert_int_equal(command_count("\"host\""), counts[index][2]);
    }
}

TEST_MAIN(cmocka_unit_test(dgx2_is_one_fabric), cmocka_unit_test(power8_has_two_pairs),
          cmocka_unit_test(g4dn_has_its_nics_on_one_node),
          cmocka_unit_test(p4d_has_a_nic_for_each_pair),
          cmocka_unit_test(ndv5_has_a_nic_for_each_gpu),
          cmocka_unit_test(threads_stay_within_the_allowed_cpus),
          cmocka_unit_test(json_gives_each_gpu_its_node_and_nic),
          cmocka_unit_test(a_bad_file_is_named_with_its_line),
          cmocka_unit_test(nvml_gives_the_paths_of_each_simulated_machine))
