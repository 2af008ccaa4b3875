/*
 * A plain description of a machine's GPUs, links, NUMA nodes and NICs. It holds no pointers, and
 * nothing here makes a system call. One thread builds it (see discover.h), and then any thread may
 * query it.
 */
#pragma once

#include <sched.h>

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
    bool has_multinode_nvlink;
    bool links_known; /* if not, the lack of an NVLink in this description means nothing */
    struct tutti_gpu gpus[TUTTI_GPU_LIMIT];
    struct tutti_nic nics[TUTTI_NIC_LIMIT];
    struct tutti_numa numas[TUTTI_NUMA_LIMIT];
    /* Devices that a file puts in the PCI tree, and whose kind no source has given. */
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

enum tutti_path tutti_machine_path(const struct tutti_machine *machine, int from, int to);
const char *tutti_path_name(enum tutti_path path);

/* The index of the GPU with that 16-byte UUID, or TUTTI_NONE. */
int tutti_machine_find_gpu(const struct tutti_machine *machine, const char *uuid);

/* How many PCI bridges lie above both devices. */
int tutti_shared_bridges(const struct tutti_pci *a, const struct tutti_pci *b);

/* The allowed CPUs of the GPU's NUMA node. Returns false if there are none. */
bool tutti_machine_cpus_near(const struct tutti_machine *machine, int gpu, const cpu_set_t *allowed,
                             cpu_set_t *near);

/* ---- For the sources that build a description ---- */

/* PCI vendor and classes. */
enum {
    TUTTI_NVIDIA = 0x10de,
    TUTTI_CLASS_ETHERNET = 0x0200,
    TUTTI_CLASS_INFINIBAND = 0x0207,
    TUTTI_CLASS_GPU = 0x0302,
    TUTTI_CLASS_NVSWITCH = 0x0680,
};

void tutti_format_bus_id(struct tutti_pci *pci, unsigned domain, unsigned bus, unsigned device,
                         unsigned function);

/* The index of the GPU at that address, or TUTTI_NONE. */
int tutti_machine_gpu_at(const struct tutti_machine *machine, const char *bus_id);

/* Adds a PCI device as a GPU, NIC or NVSwitch, by its 16-bit class, or passes it over. One that was
 * unclassified keeps its position in the PCI tree. */
TUTTI_MUST_CHECK tutti_status tutti_machine_add_device(struct tutti_machine *machine,
                                                       const struct tutti_pci *pci, unsigned class,
                                                       unsigned vendor, struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_machine_add_unclassified(struct tutti_machine *machine,
                                                             const struct tutti_pci *pci,
                                                             struct tutti_error *error);

/* If the device at that address is unclassified, it no longer is, and `pci` gets its position in
 * the PCI tree. */
void tutti_machine_classify(struct tutti_machine *machine, struct tutti_pci *pci);

TUTTI_MUST_CHECK tutti_status tutti_machine_add_numa(struct tutti_machine *machine,
                                                     struct tutti_numa numa,
                                                     struct tutti_error *error);
