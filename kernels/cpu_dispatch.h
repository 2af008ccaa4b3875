/* Picks a kernel's body at run time, for the machines on which that costs nothing. */
#pragma once

#include "kernels/multinode.h"
#include "kernels/protocols/one_sided.h"
#include "kernels/protocols/p2p_small.h"

union tutti_block_memory {
    struct tutti_list_memory list;
    struct tutti_multinode_memory multinode;
};

TUTTI_INLINE void tutti_run_kernel(enum tutti_kernel kernel, const struct tutti_dev_comm *comm,
                                   const void *argument, union tutti_block_memory *memory)
{
    if (kernel == TUTTI_PACKET_KERNEL) {
        tutti_packet_kernel(comm, argument, &memory->list.bulk.peer_table);
    } else if (kernel == TUTTI_BULK_KERNEL) {
        tutti_bulk_kernel(comm, argument, &memory->list.bulk, memory->list.phases);
    } else if (kernel == TUTTI_LIST_KERNEL) {
        tutti_list_kernel(comm, argument, &memory->list);
    } else if (kernel == TUTTI_SMALL_P2P_KERNEL) {
        tutti_small_p2p_kernel(comm, argument);
    } else if (kernel == TUTTI_MULTINODE_KERNEL) {
        tutti_multinode_kernel(comm, argument, &memory->multinode);
    } else if (kernel == TUTTI_COPY_SUM_KERNEL) {
        tutti_copy_sum_kernel(comm, argument, &memory->list.bulk);
    } else if (kernel == TUTTI_SIGNAL_KERNEL) {
        tutti_signal_kernel(comm, argument, &memory->list.work);
    } else {
        tutti_overlap_check_kernel(comm, argument, memory->list.bulk.peer_table.scalars);
    }
}
