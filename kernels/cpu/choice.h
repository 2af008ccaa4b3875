/* Picks a kernel's body at run time, for the machines on which that costs nothing. */
#pragma once

#include "kernels/bridged.h"
#include "kernels/note.h"
#include "kernels/one_sided.h"

union tutti_block_memory {
    struct tutti_list_memory list;
    struct tutti_bridged_memory bridged;
};

TUTTI_INLINE void tutti_run_kernel(enum tutti_kernel kernel, const struct tutti_world *world,
                                   const void *argument, union tutti_block_memory *memory)
{
    if (kernel == TUTTI_PACKET_KERNEL) {
        tutti_packet_kernel(world, argument, &memory->list.bulk.roster);
    } else if (kernel == TUTTI_BULK_KERNEL) {
        tutti_bulk_kernel(world, argument, &memory->list.bulk, memory->list.phases);
    } else if (kernel == TUTTI_LIST_KERNEL) {
        tutti_list_kernel(world, argument, &memory->list);
    } else if (kernel == TUTTI_NOTE_KERNEL) {
        tutti_note_kernel(world, argument);
    } else if (kernel == TUTTI_BRIDGED_KERNEL) {
        tutti_bridged_kernel(world, argument, &memory->bridged);
    } else if (kernel == TUTTI_SWEEP_KERNEL) {
        tutti_sweep_kernel(world, argument, &memory->list.bulk);
    } else if (kernel == TUTTI_SIGNAL_KERNEL) {
        tutti_signal_kernel(world, argument, &memory->list.work);
    } else {
        tutti_audit_kernel(world, argument, memory->list.bulk.roster.scalars);
    }
}
