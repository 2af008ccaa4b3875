/* How the runtime gets at the kernels. */
#pragma once

#include "kernels/layout.h"

enum tutti_kernel {
    TUTTI_PACKET_KERNEL,  /* takes a world and a work */
    TUTTI_BULK_KERNEL,    /* the same */
    TUTTI_LIST_KERNEL,    /* takes a world and a list */
    TUTTI_BRIDGED_KERNEL, /* the same, across nodes */
    TUTTI_KERNELS
};

#define TUTTI_KERNEL_NAMES \
    {"tutti_small_collective", "tutti_large_collective", "tutti_group", "tutti_across_nodes"}

/* For cuModuleLoadData. */
extern const unsigned long long tutti_fatbin[];

/* Runs a kernel on the calling thread, as one block. */
void tutti_run_on_host(enum tutti_kernel kernel, const struct tutti_world *world,
                       const void *argument);

/* The dynamic shared memory that a launch must ask for. */
static inline unsigned tutti_kernel_shared_bytes(enum tutti_kernel kernel)
{
    unsigned warps = TUTTI_BULK_THREADS / TUTTI_WARP_THREADS;
    return kernel == TUTTI_PACKET_KERNEL ? 0 : warps * TUTTI_LANDING_BYTES;
}
