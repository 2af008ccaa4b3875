/* The CUDA driver, and each GPU by itself. */
#include "tools/doctor/gpus.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/phrases.h"
#include "base/system.h"
#include "tools/doctor/checks.h"
#include "topology/machine.h"

static const char install_remedy[] =
    "To use GPUs, install " TUTTI_DRIVER_NAME ", or a later one. Give a container --gpus all.";
static const char upgrade_remedy[] = "Install " TUTTI_DRIVER_NAME ", or a later one.";
static const char visibility_remedy[] =
    "To use GPUs, check CUDA_VISIBLE_DEVICES and that nvidia-smi lists them. Give a container "
    "--gpus all.";
static const char gpu_remedy[] =
    "See with nvidia-smi whether the GPU is full, failed or held in exclusive mode, or leave it "
    "out of CUDA_VISIBLE_DEVICES.";

/* The loader keeps only the text of a failure, but a second cuInit gives the same result. */
static const char *driver_remedy(const struct tutti_error *error)
{
    if (strstr(error->text, TUTTI_TOO_OLD) != NULL) {
        return upgrade_remedy;
    }
    if (tutti_cuda.cuInit == NULL) {
        return install_remedy;
    }
    switch (tutti_cuda.cuInit(0)) {
    case CUDA_ERROR_STUB_LIBRARY:
        return "Take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH.";
    case CUDA_ERROR_NO_DEVICE:
        return visibility_remedy;
    case CUDA_ERROR_SYSTEM_NOT_READY:
        return "Start nvidia-fabricmanager, in the driver's version: a machine with NVSwitches "
               "needs it.";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return "libcuda.so.1 does not match the kernel module. Reboot after an upgrade, and take "
               "CUDA's compat folder out of LD_LIBRARY_PATH.";
    default:
        return "See what nvidia-smi and dmesg say, and that nvidia_uvm is loaded.";
    }
}

static bool start_driver(struct findings *findings)
{
    struct tutti_error error = {TUTTI_OK, ""};
    bool wanted;
    findings_begin(findings, "driver", "starting the CUDA driver");
    if (tutti_cuda_load(&wanted, &error) != TUTTI_OK) {
        findings_problem(findings, driver_remedy(&error), "%s", error.text);
    } else if (tutti_setting_value(TUTTI_SET_BACKEND) == TUTTI_BACKEND_HOST) {
        findings_note(findings, "To use GPUs, unset TUTTI_BACKEND.",
                      "TUTTI_BACKEND is host, so no GPU is used or checked");
    } else if (!wanted) {
        findings_note(findings, driver_remedy(&error), "%s, so collectives run on the CPU",
                      tutti_cuda.cuInit == NULL ? "no CUDA driver can be loaded"
                                                : "the CUDA driver sees no GPU");
    }
    return wanted;
}

static tutti_status ask_driver(int *version, int *count, struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuDriverGetVersion, version);
    return TUTTI_CUDA(error, cuDeviceGetCount, count);
}

/* Returns the number of GPUs to go on with. */
static int check_driver(struct findings *findings)
{
    struct tutti_error error;
    int version;
    int count;
    if (!start_driver(findings)) {
        return 0;
    }
    if (ask_driver(&version, &count, &error) != TUTTI_OK) {
        findings_problem(findings, driver_remedy(&error), "%s", error.text);
        return 0;
    }
    findings_ok(findings, "CUDA %d.%d, with %d GPU%s", version / 1000, version % 1000 / 10, count,
                plural(count));
    return count;
}

struct description {
    char name[96];
    int generation;
    size_t free_bytes;
    size_t bytes;
};

static tutti_status open_gpu(struct gpu *gpu, struct description *about, struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuDeviceGetName, about->name, sizeof about->name, gpu->ordinal);
    TUTTI_TRY_CUDA(error, cuDeviceGetAttribute, &about->generation,
                   CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->ordinal);
    TUTTI_TRY_CUDA(error, cuDeviceGetAttribute, &gpu->has_multicast,
                   CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, gpu->ordinal);
    TUTTI_TRY_CUDA(error, cuDevicePrimaryCtxRetain, &gpu->context, gpu->ordinal);
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, gpu->context);
    TUTTI_TRY_CUDA(error, cuMemGetInfo, &about->free_bytes, &about->bytes);
    TUTTI_TRY_CUDA(error, cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING);
    return tutti_segment_allocate(&gpu->segment, &gpu->mapping, gpu->ordinal, 1, error);
}

static bool check_gpu(struct findings *findings, struct gpu *gpu, int ordinal)
{
    struct description about;
    struct tutti_error error;
    *gpu = (struct gpu){.ordinal = ordinal};
    findings_begin(findings, "GPU", "opening GPU %d", ordinal);
    if (open_gpu(gpu, &about, &error) != TUTTI_OK) {
        findings_problem(findings, gpu_remedy, "GPU %d cannot be used: %s", ordinal, error.text);
        return false;
    }
    if (about.generation < 8) {
        findings_problem(findings, "Leave it out of CUDA_VISIBLE_DEVICES.",
                         "GPU %d (%s) has compute capability %d.x, and Tutti needs 8.0", ordinal,
                         about.name, about.generation);
        return false;
    }
    findings_ok(findings, "GPU %d (%s) has %zu of %zu MiB free", ordinal, about.name,
                about.free_bytes >> 20, about.bytes >> 20);
    return true;
}

void check_gpus(struct findings *findings)
{
    struct gpu gpus[TUTTI_GPU_LIMIT];
    int visible = check_driver(findings);
    int count = 0;
    for (int ordinal = 0; ordinal < visible && count < TUTTI_GPU_LIMIT; ordinal++) {
        count += check_gpu(findings, &gpus[count], ordinal);
    }
    if (count > 0) {
        check_peers(findings, gpus, count);
        check_multicast(findings, gpus, count);
    }
}
