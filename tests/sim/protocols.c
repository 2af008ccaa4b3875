#define TUTTI_MACHINE "tests/sim/machine.h"

#ifdef SIM_DROPS_A_WAIT /* a planted bug, for the test that the simulation catches it */
#include "kernels/progress.h"
#define tutti_await_peers(...) ((void)0)
#endif

#include "kernels/cpu/choice.h"

const size_t sim_block_bytes = sizeof(union tutti_block_memory);

void sim_run_thread(enum tutti_kernel kernel, const void *world, const void *argument, void *memory)
{
    tutti_run_kernel(kernel, world, argument, memory);
}
