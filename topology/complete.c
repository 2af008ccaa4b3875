/* Completes a file's description of a machine with what was found on the machine itself. */

#include "topology/sources.h"

static tutti_status complete_numa(struct tutti_machine *machine, const struct tutti_numa *found,
                                  struct tutti_error *error)
{
    for (int index = 0; index < machine->numa_count; index++) {
        struct tutti_numa *numa = &machine->numas[index];
        if (numa->number == found->number) {
            if (CPU_COUNT(&numa->cpus) == 0) {
                numa->cpus = found->cpus;
            }
            return TUTTI_OK;
        }
    }
    return tutti_machine_add_numa(machine, *found, error);
}

static tutti_status complete_gpu(struct tutti_machine *machine, const struct tutti_gpu *found,
                                 struct tutti_error *error)
{
    if (tutti_machine_gpu_at(machine, found->pci.bus_id) == TUTTI_NONE) {
        TUTTI_TRY(
            tutti_machine_add_device(machine, &found->pci, TUTTI_CLASS_GPU, TUTTI_NVIDIA, error));
    }
    struct tutti_gpu *gpu = &machine->gpus[tutti_machine_gpu_at(machine, found->pci.bus_id)];
    memcpy(gpu->uuid, found->uuid, sizeof gpu->uuid);
    gpu->on_switch |= found->on_switch;
    return TUTTI_OK;
}

/* A file's bus ids may be invented, so an equal name also makes two NICs the same. */
static bool is_same_nic(const struct tutti_pci *a, const struct tutti_pci *b)
{
    return strcmp(a->bus_id, b->bus_id) == 0 ||
           (a->name[0] != '\0' && strcmp(a->name, b->name) == 0);
}

/* The first `listed` NICs are the file's. */
static tutti_status complete_nic(struct tutti_machine *machine, int listed,
                                 const struct tutti_nic *found, struct tutti_error *error)
{
    int index = 0;
    while (index < listed && !is_same_nic(&machine->nics[index].pci, &found->pci)) {
        index++;
    }
    if (index == listed) {
        index = machine->nic_count;
        TUTTI_TRY(tutti_machine_add_device(machine, &found->pci, TUTTI_CLASS_ETHERNET, 0, error));
    }
    struct tutti_nic *nic = &machine->nics[index];
    if (nic->pci.name[0] == '\0' || (found->rdma && !nic->rdma)) {
        memcpy(nic->pci.name, found->pci.name, sizeof nic->pci.name);
    }
    nic->rdma |= found->rdma;
    return TUTTI_OK;
}

/* The two descriptions number their GPUs differently. */
static void complete_links(struct tutti_machine *machine, const struct tutti_machine *found)
{
    for (int from = 0; from < found->gpu_count; from++) {
        int gpu = tutti_machine_gpu_at(machine, found->gpus[from].pci.bus_id);
        for (int to = 0; to < found->gpu_count; to++) {
            if (found->gpus[from].nvlinks >> to & 1) {
                int peer = tutti_machine_gpu_at(machine, found->gpus[to].pci.bus_id);
                machine->gpus[gpu].nvlinks |= (uint64_t)1 << peer;
            }
        }
    }
    machine->links_known |= found->links_known;
    if (machine->switch_count < found->switch_count) {
        machine->switch_count = found->switch_count;
    }
}

tutti_status tutti_machine_complete(struct tutti_machine *machine,
                                    const struct tutti_machine *found, struct tutti_error *error)
{
    int listed = machine->nic_count;
    for (int index = 0; index < found->numa_count; index++) {
        TUTTI_TRY(complete_numa(machine, &found->numas[index], error));
    }
    for (int index = 0; index < found->gpu_count; index++) {
        TUTTI_TRY(complete_gpu(machine, &found->gpus[index], error));
    }
    for (int index = 0; index < found->nic_count; index++) {
        TUTTI_TRY(complete_nic(machine, listed, &found->nics[index], error));
    }
    complete_links(machine, found);
    return TUTTI_OK;
}
