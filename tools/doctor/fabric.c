/* Whether the fabric manager has registered each GPU, as NVML tells it. This needs no CUDA, which
 * does not start on a machine whose fabric is down. */
#include "base/nvml.h"
#include "base/settings.h"
#include "base/system.h"
#include "tools/doctor/checks.h"

static const char nvml_remedy[] =
    "On a machine with GPUs, make nvidia-smi work: it uses the same library. Give a container "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility.";
static const char manager_remedy[] =
    "Start or restart nvidia-fabricmanager, in the driver's version, and read "
    "/var/log/fabricmanager.log.";

struct registrations {
    int registered;
    bool joins_nodes;
    char unregistered[400];
};

static void count_gpu(struct registrations *registrations, unsigned index,
                      const struct tutti_nvml_fabric *fabric)
{
    char *list = registrations->unregistered;
    registrations->joins_nodes |= tutti_nvml_joins_nodes(fabric);
    if (fabric->state == TUTTI_NVML_FABRIC_COMPLETED && fabric->status == 0) {
        registrations->registered++;
    } else if (fabric->state == TUTTI_NVML_FABRIC_COMPLETED) {
        list_append(list, sizeof registrations->unregistered, "%u (error %d)", index,
                    fabric->status);
    } else if (fabric->state != TUTTI_NVML_FABRIC_NONE) {
        list_append(list, sizeof registrations->unregistered, "%u (waiting)", index);
    }
}

/* A GPU that NVML may not open, as in a container, is passed over. */
static tutti_status list_registrations(struct registrations *registrations,
                                       struct tutti_error *error)
{
    struct tutti_nvml nvml;
    unsigned count = 0;
    TUTTI_TRY(tutti_nvml_load(&nvml, error));
    int result = nvml.nvmlInit_v2();
    result = result != 0 ? result : nvml.nvmlDeviceGetCount_v2(&count);
    for (unsigned index = 0; index < count && result == 0; index++) {
        struct tutti_nvml_fabric fabric = {.version = TUTTI_NVML_FABRIC_VERSION};
        tutti_nvml_gpu gpu;
        if (nvml.nvmlDeviceGetHandleByIndex_v2(index, &gpu) == 0) {
            result = nvml.nvmlDeviceGetGpuFabricInfoV(gpu, &fabric);
            result = result == TUTTI_NVML_NOT_SUPPORTED ? 0 : result;
            count_gpu(registrations, index, &fabric);
        }
    }
    return result == 0 ? TUTTI_OK
                       : TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "NVML gave error %d", result);
}

void check_fabric(struct findings *findings)
{
    struct registrations registrations = {0};
    struct tutti_error error;
    findings_begin(findings, "fabric manager", "asking NVML");
    if (list_registrations(&registrations, &error) != TUTTI_OK) {
        findings_note(findings, nvml_remedy, "its state is unknown: %s", error.text);
    } else if (registrations.unregistered[0] != '\0') {
        findings_problem(findings, manager_remedy,
                         "it has not registered these GPUs, in nvidia-smi's numbering: %s",
                         registrations.unregistered);
    } else if (registrations.registered > 0) {
        findings_ok(findings, "it has registered %d GPU%s", registrations.registered,
                    plural(registrations.registered));
    } else {
        findings_ok(findings, "no GPU has a fabric to register with");
    }
    if (registrations.joins_nodes && tutti_setting_value(TUTTI_SET_MULTINODE_NVLINK) != 0) {
        findings_problem(findings,
                         "Run jobs that span nodes on NCCL, or set NCCL_MNNVL_ENABLE=0 to accept "
                         "the network's speed.",
                         "NVLink reaches other nodes, and Tutti uses it only inside one");
    }
}
