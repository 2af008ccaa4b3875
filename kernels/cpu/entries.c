#include "kernels/entries.h"

#include "kernels/run.h"

void tutti_run_on_host(enum tutti_kernel kernel, const struct tutti_world *world,
                       const void *argument)
{
    struct tutti_list_memory memory;
    tutti_run_kernel(kernel, world, argument, &memory);
}
