/* A plain description of a machine's GPUs, links, NUMA nodes and NICs. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "base/error.h"

enum {
    TUTTI_GPU_LIMIT = 64,
    TUTTI_NIC_LIMIT = 1024,
    TUTTI_NUMA_LIMIT = 64,
    TUTTI_UNCLASSIFIED_LIMIT = 256,
    TUTTI_BRIDGE_LIMIT = 16, /* above one device */
    TUTTI_NONE = -1,
};

struct tutti_pci {
    char bus_id[20]; /* "0000:3b:00.0" */
    char name[96];   /* may be empty */
    int numa;        /* the system's number for the node, or TUTTI_NONE */
    int depth;
    uint32_t bridges[TUTTI_BRIDGE_LIMIT]; /* from the CPU down; equal numbers are the same bridge */
};

struct tutti_gpu {
    struct tutti_pci pci;
    char uuid[96]; /* "GPU-...", or empty */
    bool on_switch;
    uint64_t nvlinks;     /* a bit for each GPU at the other end of a link */
    uint64_t unreachable; /* a bit for each GPU that the driver denies it access to */
    int nic;              /* the nearest, or TUTTI_NONE */
};

struct tutti_nic {
    struct tutti_pci pci; /* several may have one bus id, and a virtual one has none */
    bool rdma;
    int megabits; /* a second, or 0 if that is unknown */
};

struct tutti_numa {
    int number;
    cpu_set_t cpus;
};

struct tutti_machine {
    int gpu_count;
    int nic_count;
    int numa_count;
    int switch_count; /* hidden switches count as one */
    int unclassified_count;
    bool links_known; /* if not, the lack of an NVLink in this description means nothing */
    struct tutti_gpu gpus[TUTTI_GPU_LIMIT];
    struct tutti_nic nics[TUTTI_NIC_LIMIT];
    struct tutti_numa numas[TUTTI_NUMA_LIMIT];
    /* Devices whose place a file gives, and whose kind nothing has told. */
    struct tutti_pci unclassified[TUTTI_UNCLASSIFIED_LIMIT];
};

/* From best to worst. */
enum tutti_path {
    TUTTI_PATH_SELF,
    TUTTI_PATH_NVSWITCH,
    TUTTI_PATH_NVLINK,
    TUTTI_PATH_PCIE,        /* under one host bridge */
    TUTTI_PATH_CPU,         /* through the root complex of one NUMA node */
    TUTTI_PATH_NUMA,        /* between two NUMA nodes */
    TUTTI_PATH_HOST_MEMORY, /* no peer access */
};

/* This machine, by `file` if that is not NULL, by hwloc and by NVML. A file of hwloc's replaces
 * hwloc's discovery, and one of NCCL's only overrides it. A library that is missing leaves its part
 * of the description empty, and for hwloc a warning says so. */
TUTTI_MUST_CHECK tutti_status tutti_machine_discover(struct tutti_machine *machine,
                                                     const char *file, struct tutti_error *error);

/* The machine that a file describes, in hwloc's XML or NCCL's. */
TUTTI_MUST_CHECK tutti_status tutti_machine_read(struct tutti_machine *machine, const char *file,
                                                 struct tutti_error *error);

/* This machine by hwloc alone. It fails if hwloc is missing. */
TUTTI_MUST_CHECK tutti_status tutti_machine_read_hwloc(struct tutti_machine *machine,
                                                       struct tutti_error *error);

enum tutti_path tutti_machine_path(const struct tutti_machine *machine, int from, int to);
const char *tutti_path_name(enum tutti_path path);

/* The index of the GPU with that 16-byte UUID, or TUTTI_NONE. */
int tutti_machine_find_gpu(const struct tutti_machine *machine, const char *uuid);

/* The bus id of the GPU's nearest NIC, or its name if the bus id does not tell it from the others.
 * NULL if there is no NIC. */
const char *tutti_machine_nic_near(const struct tutti_machine *machine, int gpu);

/* The allowed CPUs of the GPU's NUMA node. Returns false if there are none. */
bool tutti_machine_cpus_near(const struct tutti_machine *machine, int gpu, const cpu_set_t *allowed,
                             cpu_set_t *near);
