#include "kernels/entries.h"

#include "kernels/cpu/choice.h"

void tutti_run_on_host(enum tutti_kernel kernel, const struct tutti_world *world,
                       const void *argument)
{
    union tutti_block_memory memory;
    tutti_run_kernel(kernel, world, argument, &memory);
}
