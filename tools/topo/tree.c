/* Prints a machine as a tree of NUMA nodes and devices, with a table of the paths between GPUs. */
#include "tools/topo/topo.h"
#include "topology/nics.h"

static const char legend[] =
    "\nnvswitch, nvlink: over NVLink     pcie: under one PCIe host bridge\n"
    "cpu: through one NUMA node's CPU  numa: between NUMA nodes\n"
    "host: no peer access, so through host memory\n";

void topo_print_cpus(FILE *file, const cpu_set_t *cpus)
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
        fprintf(file, cpu > first ? "%s%d-%d" : "%s%d", separator, first, cpu);
        separator = ",";
    }
}

static int device_count(const struct tutti_machine *machine)
{
    return machine->gpu_count + machine->nic_count + machine->unclassified_count;
}

/* Devices are numbered with the GPUs first, then the NICs, then the rest. */
static const struct tutti_pci *device_at(const struct tutti_machine *machine, int index)
{
    int nic = index - machine->gpu_count;
    return nic < 0                    ? &machine->gpus[index].pci
           : nic < machine->nic_count ? &machine->nics[nic].pci
                                      : &machine->unclassified[nic - machine->nic_count];
}

static bool same_branch(const struct tutti_pci *a, const struct tutti_pci *b)
{
    return a->numa == b->numa && (a->depth > 0) == (b->depth > 0) &&
           (a->depth == 0 || a->bridges[0] == b->bridges[0]);
}

static void print_device(const struct tutti_machine *machine, int index)
{
    const struct tutti_pci *pci = device_at(machine, index);
    const char *gap = pci->name[0] != '\0' ? "  " : "";
    if (index >= machine->gpu_count + machine->nic_count) {
        printf("      device %s  (the file gives no class)\n", pci->bus_id);
        return;
    }
    if (index >= machine->gpu_count) {
        printf("      NIC    %s%s%s%s\n", pci->bus_id, gap, pci->name,
               machine->nics[index - machine->gpu_count].rdma ? "  RDMA" : "");
        return;
    }
    const struct tutti_gpu *gpu = &machine->gpus[index];
    printf("      GPU %-2d %s%s%s", index, pci->bus_id, gap, pci->name);
    if (gpu->nic != TUTTI_NONE) {
        const struct tutti_pci *nic = &machine->nics[gpu->nic].pci;
        printf("  -> NIC %s%s", tutti_machine_nic_near(machine, index),
               nic->numa != pci->numa ? " (on another NUMA node)" : "");
    }
    putchar('\n');
}

/* A branch is all that hangs under one of the node's PCIe host bridges. */
static void print_branches(const struct tutti_machine *machine, int numa)
{
    int devices = device_count(machine);
    for (int first = 0; first < devices; first++) {
        bool is_first = device_at(machine, first)->numa == numa;
        for (int earlier = 0; earlier < first && is_first; earlier++) {
            is_first = !same_branch(device_at(machine, earlier), device_at(machine, first));
        }
        if (is_first) {
            puts("    PCIe");
        }
        for (int index = first; index < devices && is_first; index++) {
            if (same_branch(device_at(machine, index), device_at(machine, first))) {
                print_device(machine, index);
            }
        }
    }
}

static void print_paths(const struct tutti_machine *machine)
{
    printf("\n%-7s", "Paths");
    for (int to = 0; to < machine->gpu_count; to++) {
        printf(to + 1 < machine->gpu_count ? "GPU %-5d" : "GPU %d", to);
    }
    for (int from = 0; from < machine->gpu_count; from++) {
        printf("\nGPU %-3d", from);
        for (int to = 0; to < machine->gpu_count; to++) {
            printf(to + 1 < machine->gpu_count ? "%-9s" : "%s",
                   from == to ? "-" : tutti_path_name(tutti_machine_path(machine, from, to)));
        }
    }
    printf("\n%s", legend);
    if (!machine->links_known) {
        puts("Nothing here describes NVLinks, so these are the PCIe paths.");
    }
}

void topo_print_tree(const struct tutti_machine *machine)
{
    bool has_unknown_numa = false;
    printf("Machine (NUMA nodes: %d, GPUs: %d, NVSwitches: %d, NICs: %d)\n", machine->numa_count,
           machine->gpu_count, machine->switch_count, machine->nic_count);
    for (int index = 0; index < machine->numa_count; index++) {
        printf("  NUMA node %d, CPUs ", machine->numas[index].number);
        topo_print_cpus(stdout, &machine->numas[index].cpus);
        putchar('\n');
        print_branches(machine, machine->numas[index].number);
    }
    for (int index = 0; index < device_count(machine); index++) {
        has_unknown_numa |= device_at(machine, index)->numa == TUTTI_NONE;
    }
    if (has_unknown_numa) {
        puts("  NUMA node unknown");
        print_branches(machine, TUTTI_NONE);
    }
    if (machine->gpu_count > 1) {
        print_paths(machine);
    }
}
