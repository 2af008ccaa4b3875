/* A plain description of a machine's GPUs, links, NUMA nodes and NICs. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "base/error.h"

enum {
    TUTTI_GPU_LIMIT = 64,
    TUTTI_NIC_LIMIT = 1024,
    TUTTI_NUMA_LIMIT = 64,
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
    struct tutti_pci pci;
    bool rdma;
};

struct tutti_numa {
    int number;
    cpu_set_t cpus;
};

struct tutti_machine {
    int gpu_count;
    int nic_count;
    int numa_count;
    int switch_count;
    bool links_known; /* if not, the lack of an NVLink in this description means nothing */
    struct tutti_gpu gpus[TUTTI_GPU_LIMIT];
    struct tutti_nic nics[TUTTI_NIC_LIMIT];
    struct tutti_numa numas[TUTTI_NUMA_LIMIT];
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

/* This machine, by hwloc or else by `file` if that is not NULL, and by NVML. A library that is
 * missing leaves its part of the description empty. */
TUTTI_MUST_CHECK tutti_status tutti_machine_discover(struct tutti_machine *machine,
                                                     const char *file, struct tutti_error *error);

/* The machine that a file describes, in hwloc's XML or NCCL's. */
TUTTI_MUST_CHECK tutti_status tutti_machine_read(struct tutti_machine *machine, const char *file,
                                                 struct tutti_error *error);

enum tutti_path tutti_machine_path(const struct tutti_machine *machine, int from, int to);
const char *tutti_path_name(enum tutti_path path);

/* The index of the GPU with that 16-byte UUID, or TUTTI_NONE. */
int tutti_machine_find_gpu(const struct tutti_machine *machine, const char *uuid);

/* The allowed CPUs of the GPU's NUMA node. Returns false if there are none. */
bool tutti_machine_cpus_near(const struct tutti_machine *machine, int gpu, const cpu_set_t *allowed,
                             cpu_set_t *near);
