/* Prints a machine as JSON. */
#include "tools/common/support.h"
#include "tools/topo/topo.h"

static const char *json_bool(bool value)
{
    return value ? "true" : "false";
}

static void open_device(FILE *file, const struct tutti_pci *pci, int index)
{
    fprintf(file, "%s\n    {\"bus_id\": ", index > 0 ? "," : "");
    print_json_string(file, pci->bus_id);
    print_json_field(file, "name", pci->name);
    fprintf(file, pci->numa != TUTTI_NONE ? ", \"numa\": %d" : ", \"numa\": null", pci->numa);
}

static void print_gpu(FILE *file, const struct tutti_machine *machine, int index)
{
    const struct tutti_gpu *gpu = &machine->gpus[index];
    const struct tutti_pci *nic = gpu->nic != TUTTI_NONE ? &machine->nics[gpu->nic].pci : NULL;
    open_device(file, &gpu->pci, index);
    print_json_field(file, "uuid", gpu->uuid);
    print_json_field(file, "nic", nic != NULL ? nic->bus_id : "");
    print_json_field(file, "nic_name", nic != NULL ? nic->name : "");
    fprintf(file, ", \"nic_is_local\": %s, \"paths\": [",
            json_bool(nic != NULL && nic->numa == gpu->pci.numa));
    for (int to = 0; to < machine->gpu_count; to++) {
        fprintf(file, "%s\"%s\"", to > 0 ? ", " : "",
                tutti_path_name(tutti_machine_path(machine, index, to)));
    }
    fputs("]}", file);
}

void topo_print_json(FILE *file, const struct tutti_machine *machine)
{
    fprintf(file, "{\n  \"version\": 1,\n  \"nvswitches\": %d,\n  \"numa_nodes\": [",
            machine->switch_count);
    for (int index = 0; index < machine->numa_count; index++) {
        fprintf(file, "%s\n    {\"numa\": %d, \"cpus\": \"", index > 0 ? "," : "",
                machine->numas[index].number);
        topo_print_cpus(file, &machine->numas[index].cpus);
        fputs("\"}", file);
    }
    fputs("\n  ],\n  \"nics\": [", file);
    for (int index = 0; index < machine->nic_count; index++) {
        open_device(file, &machine->nics[index].pci, index);
        fprintf(file, ", \"rdma\": %s}", json_bool(machine->nics[index].rdma));
    }
    fputs("\n  ],\n  \"unclassified\": [", file);
    for (int index = 0; index < machine->unclassified_count; index++) {
        open_device(file, &machine->unclassified[index], index);
        fputc('}', file);
    }
    fputs("\n  ],\n  \"gpus\": [", file);
    for (int index = 0; index < machine->gpu_count; index++) {
        print_gpu(file, machine, index);
    }
    fputs("\n  ]\n}\n", file);
}
