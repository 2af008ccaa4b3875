/* The GPUs' UUIDs, NVLinks and peer access, from NVML. It sees all GPUs, whatever
 * CUDA_VISIBLE_DEVICES says. */
#include <stdio.h>

#include "base/nvml.h"
#include "topology/sources.h"

enum {
    LINK_TO_CPU = 1,
    LINK_TO_UNKNOWN = 0xff,
    LAST_PCI_DEVICE = 0x1f
};

static struct tutti_pci pci_of(const struct tutti_nvml_pci *address)
{
    struct tutti_pci pci = {.numa = TUTTI_NONE};
    tutti_format_bus_id(&pci, address->domain, address->bus, address->device, 0);
    return pci;
}

/* A GPU that NVML may not open, as in a container, is passed over. */
static tutti_status add_gpu(const struct tutti_nvml *nvml, struct tutti_machine *machine,
                            unsigned index, tutti_nvml_gpu *handles, struct tutti_error *error)
{
    struct tutti_nvml_pci address;
    tutti_nvml_gpu handle;
    if (nvml->nvmlDeviceGetHandleByIndex_v2(index, &handle) != 0 ||
        nvml->nvmlDeviceGetPciInfo_v3(handle, &address) != 0) {
        return TUTTI_OK;
    }
    struct tutti_pci pci = pci_of(&address);
    if (tutti_machine_gpu_at(machine, pci.bus_id) == TUTTI_NONE) {
        TUTTI_TRY(tutti_machine_add_device(machine, &pci, TUTTI_CLASS_GPU, TUTTI_NVIDIA, error));
    }
    int position = tutti_machine_gpu_at(machine, pci.bus_id);
    struct tutti_gpu *gpu = &machine->gpus[position];
    nvml->nvmlDeviceGetUUID(handle, gpu->uuid, sizeof gpu->uuid);
    nvml->nvmlDeviceGetName(handle, gpu->pci.name, sizeof gpu->pci.name);
    struct tutti_nvml_fabric fabric = {.version = TUTTI_NVML_FABRIC_VERSION};
    machine->has_multinode_nvlink |=
        nvml->nvmlDeviceGetGpuFabricInfoV(handle, &fabric) == 0 && tutti_nvml_joins_nodes(&fabric);
    handles[position] = handle;
    return TUTTI_OK;
}

/* For a device that is hidden, as switches are in a virtual machine, NVML gives an error, an empty
 * bus id, or one that is all ones. */
static bool name_far_end(const struct tutti_nvml *nvml, tutti_nvml_gpu handle, unsigned link,
                         struct tutti_pci *pci)
{
    struct tutti_nvml_pci address = {0};
    unsigned device;
    if (nvml->nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, link, &address) != 0) {
        return false;
    }
    address.bus_id[sizeof address.bus_id - 1] = '\0';
    *pci = pci_of(&address);
    return sscanf(address.bus_id, "%*x:%*x:%x", &device) == 1 && device <= LAST_PCI_DEVICE;
}

/* As for NCCL, a far end that is not known to be a GPU or a CPU is a switch. */
static void add_link(const struct tutti_nvml *nvml, const struct tutti_machine *machine,
                     tutti_nvml_gpu handle, unsigned link, struct tutti_gpu *gpu)
{
    struct tutti_pci pci;
    int type;
    if (nvml->nvmlDeviceGetNvLinkRemoteDeviceType(handle, link, &type) != 0) {
        type = LINK_TO_UNKNOWN;
    }
    if (type == LINK_TO_CPU) {
        return;
    }
    if (type == TUTTI_NVML_LINK_TO_SWITCH || !name_far_end(nvml, handle, link, &pci)) {
        gpu->on_switch = true;
        return;
    }
    int peer = tutti_machine_gpu_at(machine, pci.bus_id);
    if (peer != TUTTI_NONE) {
        gpu->nvlinks |= (uint64_t)1 << peer;
    } else if (type != TUTTI_NVML_LINK_TO_GPU) {
        gpu->on_switch = true;
    }
}

/* One link to a switch says all that matters, and each question costs a call into the driver. */
static void add_links(const struct tutti_nvml *nvml, const struct tutti_machine *machine,
                      tutti_nvml_gpu handle, struct tutti_gpu *gpu)
{
    for (unsigned link = 0; link < TUTTI_NVML_LINKS && !gpu->on_switch; link++) {
        int active = 0;
        if (nvml->nvmlDeviceGetNvLinkState(handle, link, &active) == 0 && active) {
            add_link(nvml, machine, handle, link, gpu);
        }
    }
}

static tutti_status ask(const struct tutti_nvml *nvml, struct tutti_machine *machine,
                        struct tutti_error *error)
{
    tutti_nvml_gpu handles[TUTTI_GPU_LIMIT] = {NULL};
    unsigned count = 0;
    int result = nvml->nvmlDeviceGetCount_v2(&count);
    if (result != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "nvmlDeviceGetCount failed with error %d",
                          result);
    }
    for (unsigned index = 0; index < count; index++) {
        TUTTI_TRY(add_gpu(nvml, machine, index, handles, error));
    }
    for (int from = 0; from < machine->gpu_count && machine->gpu_count > 1; from++) {
        if (handles[from] == NULL) {
            continue;
        }
        add_links(nvml, machine, handles[from], &machine->gpus[from]);
        for (int to = 0; to < from; to++) {
            int status;
            if (handles[to] != NULL &&
                nvml->nvmlDeviceGetP2PStatus(handles[from], handles[to], TUTTI_NVML_P2P_WRITE,
                                             &status) == 0 &&
                status != TUTTI_NVML_P2P_OK && status != TUTTI_NVML_P2P_UNKNOWN) {
                machine->gpus[from].unreachable |= (uint64_t)1 << to;
                machine->gpus[to].unreachable |= (uint64_t)1 << from;
            }
        }
    }
    machine->links_known = true;
    return TUTTI_OK;
}

tutti_status tutti_source_nvml(struct tutti_machine *machine, struct tutti_error *error)
{
    struct tutti_nvml nvml;
    TUTTI_TRY(tutti_nvml_load(&nvml, error));
    int result = nvml.nvmlInit_v2();
    if (result != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "nvmlInit failed with error %d", result);
    }
    tutti_status status = ask(&nvml, machine, error);
    nvml.nvmlShutdown();
    return status;
}
