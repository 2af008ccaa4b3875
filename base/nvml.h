/*
 * The few NVML calls that topology needs, loaded at run time into a table that the caller owns. Any
 * thread may call. NVML's header is no part of a minimal toolkit, so its stable ABI is declared
 * here. Every call returns 0 on success.
 */
#pragma once

#include "base/error.h"

typedef struct tutti_nvml_gpu *tutti_nvml_gpu;

struct tutti_nvml_pci {
    char legacy_bus_id[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned device_id;
    unsigned subsystem_id;
    char bus_id[32];
};

struct tutti_nvml_fabric {
    unsigned version;
    unsigned char cluster[16];
    int status; /* of a registration that is completed */
    unsigned clique;
    unsigned char state;
    unsigned health;
};

enum {
    TUTTI_NVML_NOT_SUPPORTED = 3,
    TUTTI_NVML_FABRIC_VERSION = 2 << 24 | sizeof(struct tutti_nvml_fabric),
    TUTTI_NVML_FABRIC_NONE = 0,
    TUTTI_NVML_FABRIC_IN_PROGRESS = 2,
    TUTTI_NVML_FABRIC_COMPLETED = 3,
    TUTTI_NVML_LINKS = 36,
    TUTTI_NVML_LINK_TO_GPU = 0,
    TUTTI_NVML_LINK_TO_SWITCH = 2,
    TUTTI_NVML_P2P_WRITE = 1,
    TUTTI_NVML_P2P_OK = 0,
    TUTTI_NVML_P2P_UNKNOWN = 6,
};

#define TUTTI_NVML_FUNCTIONS(X)                                                             \
    X(nvmlInit_v2, (void))                                                                  \
    X(nvmlShutdown, (void))                                                                 \
    X(nvmlDeviceGetCount_v2, (unsigned *count))                                             \
    X(nvmlDeviceGetHandleByIndex_v2, (unsigned index, tutti_nvml_gpu *gpu))                 \
    X(nvmlDeviceGetUUID, (tutti_nvml_gpu gpu, char *text, unsigned capacity))               \
    X(nvmlDeviceGetName, (tutti_nvml_gpu gpu, char *text, unsigned capacity))               \
    X(nvmlDeviceGetPciInfo_v3, (tutti_nvml_gpu gpu, struct tutti_nvml_pci * pci))           \
    X(nvmlDeviceGetNvLinkState, (tutti_nvml_gpu gpu, unsigned link, int *active))           \
    X(nvmlDeviceGetNvLinkRemoteDeviceType, (tutti_nvml_gpu gpu, unsigned link, int *type))  \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2,                                                  \
      (tutti_nvml_gpu gpu, unsigned link, struct tutti_nvml_pci *pci))                      \
    X(nvmlDeviceGetGpuFabricInfoV, (tutti_nvml_gpu gpu, struct tutti_nvml_fabric * fabric)) \
    X(nvmlDeviceGetP2PStatus,                                                               \
      (tutti_nvml_gpu gpu, tutti_nvml_gpu peer, int capability, int *status))

struct tutti_nvml {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TUTTI_NVML_POINTER(function, parameters) int(*function) parameters;
    TUTTI_NVML_FUNCTIONS(TUTTI_NVML_POINTER)
#undef TUTTI_NVML_POINTER
};

TUTTI_MUST_CHECK tutti_status tutti_nvml_load(struct tutti_nvml *nvml, struct tutti_error *error);

/* Whether the GPU's NVLinks reach other machines. The switches of a single one give no cluster. */
bool tutti_nvml_joins_nodes(const struct tutti_nvml_fabric *fabric);
