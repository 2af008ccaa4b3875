/* The kernels' bodies, compiled for the simulated GPU. */
#define TUTTI_MACHINE "tests/sim/machine.h"

#ifdef SIM_DROPS_A_WAIT /* a planted bug, for the test that the simulation catches it */
#include "kernels/sync/progress.h"
#define tutti_await_peers(...) ((void)0)
#endif

#include "kernels/cpu_dispatch.h"

const size_t sim_block_bytes = sizeof(struct tutti_list_memory);

void sim_run_thread(enum tutti_kernel kernel, const void *dev_comm, const void *argument,
                    void *memory)
{
    tutti_run_kernel(kernel, dev_comm, argument, memory);
}
