/*
 * The structs that NCCL's inline device code reads, and those with which a program asks for them.
 * tests/nccl/headers/ holds them to NCCL's own headers. Fields for GPU-initiated networking stay
 * zero.
 */
#pragma once

#include "runtime/nccl/abi.h"

enum {
    NCCL_DEV_COMM_BYTES = 248, /* in the newest release */
    NCCL_TABLE_ENTRIES = 32,
    NCCL_WINDOW_ALIGNMENT = 4096,
    NCCL_RESOURCE_UNIT = 128, /* a resource's handle is its offset in these */
};

/* How ranks' parts of a window lie. The device's window starts so in every release. */
struct nccl_device_addresses {
    void *host_object;
    char *base;
    int team_rank;
    int rank;
    uint32_t stride;           /* in units of 4 GiB */
    uint32_t multicast_offset; /* in units of 4 KiB */
};

/* What an ncclWindow_t points to. */
struct nccl_device_window {
    struct nccl_device_addresses addresses;
    char networking[64];
    const int *peer_strides; /* from release 2.32.6: each rank's distance from `base` */
    char unused[24];
};

/* The list in which a kernel looks a window up by an address. */
struct nccl_device_table {
    struct nccl_table_entry {
        const void *memory;
        size_t bytes;
        const struct nccl_device_window *window;
    } entries[NCCL_TABLE_ENTRIES];
    struct nccl_device_table *next;
};

/* A barrier or an all-to-all session: where its buffer is, and how many barriers or slots it has.
 */
struct nccl_session_handle {
    uint32_t resource;
    int count;
};

/* A barrier has three words of its own, and one for each rank. */
static inline size_t nccl_barrier_bytes(int barriers, int ranks)
{
    return (size_t)barriers * (3 + (size_t)ranks) * sizeof(uint32_t);
}

struct nccl_resource_requirement {
    const struct nccl_resource_requirement *next;
    size_t bytes;
    size_t alignment;
    uint32_t *resource; /* gets the buffer's handle, unless it is NULL */
    int network_signals;
    int network_counters;
    void *network_results[2];
};

struct nccl_team_requirement {
    const struct nccl_team_requirement *next;
    struct nccl_team team;
    bool multimem;
    void **multicast_base; /* gets the address, unless it is NULL */
};

/* Release 2.28 has no header, and ends after `network_counters`. */
struct nccl_requirements {
    struct nccl_header header;
    const struct nccl_resource_requirement *resources;
    const struct nccl_team_requirement *teams;
    bool multimem;
    int hybrid_barriers;
    int barriers;
    int rail_barriers;
    int unused[2];
    bool forces_network;
    int network_contexts;
    int network_signals;
    int network_counters;
    int network_connections;
    int network_tuning[3];
    int world_barriers;
    int more_network_tuning[3];
    bool takes_runtime_layout;
    int fabric_capabilities;
    int fabric_barriers;
};
