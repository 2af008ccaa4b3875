/* The kernels of the host back end. */
#include "kernels/abi/entries.h"

#include "kernels/cpu_dispatch.h"

const size_t tutti_host_block_bytes = sizeof(struct tutti_list_memory);

void tutti_run_on_host(enum tutti_kernel kernel, const struct tutti_dev_comm *comm,
                       const void *argument, void *block_memory)
{
    tutti_run_kernel(kernel, comm, argument, block_memory);
}
