/* The model of a machine: adding devices to it, and the paths that follow. */
#include "topology/machine.h"

#include <stdio.h>

void tutti_format_bus_id(struct tutti_pci *pci, unsigned domain, unsigned bus, unsigned device,
                         unsigned function)
{
    snprintf(pci->bus_id, sizeof pci->bus_id, "%04x:%02x:%02x.%x", domain, bus & 0xff,
             device & 0xff, function & 0xf);
}

int tutti_machine_gpu_at(const struct tutti_machine *machine, const char *bus_id)
{
    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        if (strcmp(machine->gpus[gpu].pci.bus_id, bus_id) == 0) {
            return gpu;
        }
    }
    return TUTTI_NONE;
}

static tutti_status check_room(int count, int limit, const char *what, struct tutti_error *error)
{
    return count < limit ? TUTTI_OK
                         : TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                                      "there are more than %d %s, which is the limit", limit, what);
}

tutti_status tutti_machine_add_unclassified(struct tutti_machine *machine,
                                            const struct tutti_pci *pci, struct tutti_error *error)
{
    TUTTI_TRY(check_room(machine->unclassified_count, TUTTI_UNCLASSIFIED_LIMIT,
                         "devices without a class", error));
    machine->unclassified[machine->unclassified_count++] = *pci;
    return TUTTI_OK;
}

void tutti_machine_classify(struct tutti_machine *machine, struct tutti_pci *pci)
{
    for (int index = 0; index < machine->unclassified_count; index++) {
        struct tutti_pci *placed = &machine->unclassified[index];
        if (strcmp(placed->bus_id, pci->bus_id) == 0) {
            memcpy(placed->name, pci->name, sizeof placed->name);
            *pci = *placed;
            machine->unclassified_count--;
            memmove(placed, placed + 1,
                    (size_t)(machine->unclassified_count - index) * sizeof *placed);
            return;
        }
    }
}

tutti_status tutti_machine_add_device(struct tutti_machine *machine, const struct tutti_pci *pci,
                                      unsigned class, unsigned vendor, struct tutti_error *error)
{
    if (class >> 8 == 0x03 && vendor == TUTTI_NVIDIA) {
        if (tutti_machine_gpu_at(machine, pci->bus_id) != TUTTI_NONE) {
            return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "GPU %s is listed twice", pci->bus_id);
        }
        TUTTI_TRY(check_room(machine->gpu_count, TUTTI_GPU_LIMIT, "GPUs", error));
        machine->gpus[machine->gpu_count] = (struct tutti_gpu){.pci = *pci};
        tutti_machine_classify(machine, &machine->gpus[machine->gpu_count++].pci);
    } else if (class >> 8 == 0x02 || class == 0x0c06) {
        TUTTI_TRY(check_room(machine->nic_count, TUTTI_NIC_LIMIT, "NICs", error));
        machine->nics[machine->nic_count] = (struct tutti_nic){
            .pci = *pci, .rdma = class == TUTTI_CLASS_INFINIBAND || class == 0x0c06};
        tutti_machine_classify(machine, &machine->nics[machine->nic_count++].pci);
    } else if (class == TUTTI_CLASS_NVSWITCH && vendor == TUTTI_NVIDIA) {
        machine->switch_count++;
    }
    return TUTTI_OK;
}

tutti_status tutti_machine_add_numa(struct tutti_machine *machine, struct tutti_numa numa,
                                    struct tutti_error *error)
{
    TUTTI_TRY(check_room(machine->numa_count, TUTTI_NUMA_LIMIT, "NUMA nodes", error));
    machine->numas[machine->numa_count++] = numa;
    return TUTTI_OK;
}

int tutti_shared_bridges(const struct tutti_pci *a, const struct tutti_pci *b)
{
    int shared = 0;
    while (shared < a->depth && shared < b->depth && a->bridges[shared] == b->bridges[shared]) {
        shared++;
    }
    return shared;
}

enum tutti_path tutti_machine_path(const struct tutti_machine *machine, int from, int to)
{
    const struct tutti_gpu *a = &machine->gpus[from];
    const struct tutti_gpu *b = &machine->gpus[to];
    if (from == to) {
        return TUTTI_PATH_SELF;
    }
    if (a->unreachable >> to & 1) {
        return TUTTI_PATH_HOST_MEMORY;
    }
    /* All the switches of a machine are one fabric, though no source lists the links between
     * them. */
    if (a->on_switch && b->on_switch) {
        return TUTTI_PATH_NVSWITCH;
    }
    if (a->nvlinks >> to & 1) {
        return TUTTI_PATH_NVLINK;
    }
    if (tutti_shared_bridges(&a->pci, &b->pci) > 0) {
        return TUTTI_PATH_PCIE;
    }
    return a->pci.numa == b->pci.numa ? TUTTI_PATH_CPU : TUTTI_PATH_NUMA;
}

const char *tutti_path_name(enum tutti_path path)
{
    static const char *const names[] = {"self", "nvswitch", "nvlink", "pcie",
                                        "cpu",  "numa",     "host"};
    return names[path];
}

int tutti_machine_find_gpu(const struct tutti_machine *machine, const char *uuid)
{
    char text[48] = "GPU";
    size_t used = strlen(text);
    for (int at = 0; at < 16; at++) {
        bool dash = at == 0 || at == 4 || at == 6 || at == 8 || at == 10;
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%02x", dash ? "-" : "",
                                 (unsigned char)uuid[at]);
    }
    for (int gpu = 0; gpu < machine->gpu_count; gpu++) {
        if (strcmp(machine->gpus[gpu].uuid, text) == 0) {
            return gpu;
        }
    }
    return TUTTI_NONE;
}

bool tutti_machine_cpus_near(const struct tutti_machine *machine, int gpu, const cpu_set_t *allowed,
                             cpu_set_t *near)
{
    CPU_ZERO(near);
    for (int index = 0; index < machine->numa_count; index++) {
        if (machine->numas[index].number == machine->gpus[gpu].pci.numa) {
            CPU_AND(near, allowed, &machine->numas[index].cpus);
        }
    }
    return CPU_COUNT(near) > 0;
}
