#include "kernels/entries.h"

#include "kernels/run.h"

void tutti_run_on_host(enum tutti_kernel kernel, const struct tutti_world *world,
                       const void *argument)
{
    struct tutti_list_memory memory;
    if (kernel == TUTTI_PACKET_KERNEL) {
        tutti_packet_kernel(world, argument, &memory.bulk.roster);
    } else if (kernel == TUTTI_BULK_KERNEL) {
        tutti_bulk_kernel(world, argument, &memory.bulk);
    } else {
        tutti_list_kernel(world, argument, &memory);
    }
}
