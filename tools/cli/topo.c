/* tutti topo: prints a machine as a tree or as JSON. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "tools/cli/commands.h"
#include "tools/cli/support.h"
#include "topology/machine.h"

static const char usage[] =
    "usage: tutti topo [--file FILE] [--json]\n"
    "\n"
    "Shows this machine's NUMA nodes, GPUs and NICs, and the path that each pair of GPUs takes.\n"
    "NCCL_TOPO_FILE is honoured.\n"
    "\n"
    "  --file FILE   show the machine in this file, in hwloc's XML or NCCL's\n"
    "  --json        print JSON\n"
    "\n"
    "example: tutti topo --json | jq '.gpus[] | {numa, nic}'\n";

static const char legend[] =
    "\nnvswitch, nvlink: over NVLink     pcie: under one PCIe host bridge\n"
    "cpu: through one NUMA node's CPU  numa: between NUMA nodes\n"
    "host: no peer access, so through host memory\n";

static struct tutti_machine machine;

static void print_cpus(const cpu_set_t *cpus)
{
    const char *separator = "";
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int first = cpu;
        if (!CPU_ISSET(cpu, cpus)) {
            continue;
        }
        while (cpu + 1 < CPU_SETSIZE && CPU_ISSET(cpu + 1, cpus)) {
            cpu++;
        }
        printf(cpu > first ? "%s%d-%d" : "%s%d", separator, first, cpu);
        separator = ",";
    }
}

/* Devices are numbered with the GPUs first, then the NICs. */
static const struct tutti_pci *device_at(int index)
{
    return index < machine.gpu_count ? &machine.gpus[index].pci
                                     : &machine.nics[index - machine.gpu_count].pci;
}

static bool same_branch(const struct tutti_pci *a, const struct tutti_pci *b)
{
    return a->numa == b->numa && (a->depth > 0) == (b->depth > 0) &&
           (a->depth == 0 || a->bridges[0] == b->bridges[0]);
}

static void print_device(int index)
{
    const struct tutti_pci *pci = device_at(index);
    const char *gap = pci->name[0] != '\0' ? "  " : "";
    if (index >= machine.gpu_count) {
        printf("      NIC    %s%s%s%s\n", pci->bus_id, gap, pci->name,
               machine.nics[index - machine.gpu_count].rdma ? "  RDMA" : "");
        return;
    }
    const struct tutti_gpu *gpu = &machine.gpus[index];
    printf("      GPU %-2d %s%s%s", index, pci->bus_id, gap, pci->name);
    if (gpu->nic != TUTTI_NONE) {
        const struct tutti_pci *nic = &machine.nics[gpu->nic].pci;
        printf("  -> NIC %s%s", nic->bus_id,
               nic->numa != pci->numa ? " (on another NUMA node)" : "");
    }
    putchar('\n');
}

/* A branch is all that hangs under one of the node's PCIe host bridges. */
static void print_branches(int numa)
{
    int devices = machine.gpu_count + machine.nic_count;
    for (int first = 0; first < devices; first++) {
        bool is_first = device_at(first)->numa == numa;
        for (int earlier = 0; earlier < first && is_first; earlier++) {
            is_first = !same_branch(device_at(earlier), device_at(first));
        }
        if (is_first) {
            puts("    PCIe");
        }
        for (int index = first; index < devices && is_first; index++) {
            if (same_branch(device_at(index), device_at(first))) {
                print_device(index);
            }
        }
    }
}

static void print_paths(void)
{
    printf("\n%-7s", "Paths");
    for (int to = 0; to < machine.gpu_count; to++) {
        printf(to + 1 < machine.gpu_count ? "GPU %-5d" : "GPU %d", to);
    }
    for (int from = 0; from < machine.gpu_count; from++) {
        printf("\nGPU %-3d", from);
        for (int to = 0; to < machine.gpu_count; to++) {
            printf(to + 1 < machine.gpu_count ? "%-9s" : "%s",
                   from == to ? "-" : tutti_path_name(tutti_machine_path(&machine, from, to)));
        }
    }
    printf("\n%s", legend);
    if (!machine.links_known) {
        puts("Nothing here describes NVLinks, so these are the PCIe paths.");
    }
}

static void print_tree(void)
{
    bool homeless = false;
    printf("Machine (NUMA nodes: %d, GPUs: %d, NVSwitches: %d, NICs: %d)\n", machine.numa_count,
           machine.gpu_count, machine.switch_count, machine.nic_count);
    for (int index = 0; index < machine.numa_count; index++) {
        printf("  NUMA node %d, CPUs ", machine.numas[index].number);
        print_cpus(&machine.numas[index].cpus);
        putchar('\n');
        print_branches(machine.numas[index].number);
    }
    for (int index = 0; index < machine.gpu_count + machine.nic_count; index++) {
        homeless |= device_at(index)->numa == TUTTI_NONE;
    }
    if (homeless) {
        puts("  NUMA node unknown");
        print_branches(TUTTI_NONE);
    }
    if (machine.gpu_count > 1) {
        print_paths();
    }
}

static void print_field(const char *name, const char *text)
{
    printf("\"%s\": ", name);
    if (text[0] == '\0') {
        fputs("null", stdout);
    } else {
        print_json_string(stdout, text);
    }
    fputs(", ", stdout);
}

static void open_json_device(const struct tutti_pci *pci, int index)
{
    printf("%s\n    {", index > 0 ? "," : "");
    print_field("bus_id", pci->bus_id);
    print_field("name", pci->name);
    printf(pci->numa != TUTTI_NONE ? "\"numa\": %d, " : "\"numa\": null, ", pci->numa);
}

static void print_json(void)
{
    printf("{\n  \"version\": 1,\n  \"nvswitches\": %d,\n  \"numa_nodes\": [",
           machine.switch_count);
    for (int index = 0; index < machine.numa_count; index++) {
        printf("%s\n    {\"numa\": %d, \"cpus\": \"", index > 0 ? "," : "",
               machine.numas[index].number);
        print_cpus(&machine.numas[index].cpus);
        fputs("\"}", stdout);
    }
    fputs("\n  ],\n  \"nics\": [", stdout);
    for (int index = 0; index < machine.nic_count; index++) {
        open_json_device(&machine.nics[index].pci, index);
        printf("\"rdma\": %s}", machine.nics[index].rdma ? "true" : "false");
    }
    fputs("\n  ],\n  \"gpus\": [", stdout);
    for (int index = 0; index < machine.gpu_count; index++) {
        const struct tutti_gpu *gpu = &machine.gpus[index];
        const struct tutti_pci *nic = gpu->nic != TUTTI_NONE ? &machine.nics[gpu->nic].pci : NULL;
        open_json_device(&gpu->pci, index);
        print_field("uuid", gpu->uuid);
        print_field("nic", nic != NULL ? nic->bus_id : "");
        printf("\"nic_is_local\": %s, \"paths\": [",
               nic != NULL && nic->numa == gpu->pci.numa ? "true" : "false");
        for (int to = 0; to < machine.gpu_count; to++) {
            printf("%s\"%s\"", to > 0 ? ", " : "",
                   tutti_path_name(tutti_machine_path(&machine, index, to)));
        }
        fputs("]}", stdout);
    }
    puts("\n  ]\n}");
}

int topo_command(int argc, char **argv)
{
    const struct option options[] = {
        {"file", required_argument, NULL, 'f'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    void (*print)(void) = print_tree;
    const char *file = NULL;
    struct tutti_error error;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'f') {
            file = optarg;
        } else if (option == 'j') {
            print = print_json;
        } else if (option == 'h') {
            fputs(usage, stdout);
            return 0;
        } else {
            die_of_option("topo", option, argv);
        }
    }
    if (optind < argc) {
        die(EXIT_USAGE, "%s is not an option; did you mean --file %s?", argv[optind], argv[optind]);
    }
    tutti_status status =
        file != NULL
            ? tutti_machine_read(&machine, file, &error)
            : tutti_machine_discover(&machine, tutti_setting_text(TUTTI_SET_TOPOLOGY_FILE), &error);
    if (status != TUTTI_OK) {
        die(EXIT_FAILURE, "%s", error.text);
    }
    print();
    return 0;
}
