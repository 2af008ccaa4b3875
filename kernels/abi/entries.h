/* How the runtime gets at the kernels. */
#pragma once

#include "kernels/abi/engine_flags.h"

/* Each takes a world, and one more argument. */
enum tutti_kernel {
    TUTTI_PACKET_KERNEL,    /* a work */
    TUTTI_BULK_KERNEL,      /* the same */
    TUTTI_LIST_KERNEL,      /* a list */
    TUTTI_MULTINODE_KERNEL, /* the same, across nodes */
    TUTTI_COPY_SUM_KERNEL,
    TUTTI_SIGNAL_KERNEL,
    TUTTI_OVERLAP_CHECK_KERNEL,
    TUTTI_SMALL_P2P_KERNEL, /* a list of notes */
    TUTTI_KERNELS
};

#define TUTTI_KERNEL_NAMES                                                       \
    {"tutti_small_collective", "tutti_large_collective", "tutti_group",          \
     "tutti_across_nodes",     "tutti_put_or_sum",       "tutti_signal_or_wait", \
     "tutti_overlap_audit",    "tutti_small_messages"}

/* For cuModuleLoadData. */
extern const unsigned long long tutti_fatbin[];

/* What stands in for a block's shared memory on the host. It is too much for a thread's stack. */
extern const size_t tutti_host_block_bytes;

/* Runs a kernel on the calling thread, as one block. */
void tutti_run_on_host(enum tutti_kernel kernel, const struct tutti_dev_comm *comm,
                       const void *argument, void *block_memory);

/* The dynamic shared memory that a launch must ask for. */
static inline unsigned tutti_kernel_shared_bytes(enum tutti_kernel kernel)
{
    bool moves_tiles = kernel >= TUTTI_BULK_KERNEL && kernel <= TUTTI_COPY_SUM_KERNEL;
    return moves_tiles ? TUTTI_BLOCK_SMEM_BYTES : 0;
}
