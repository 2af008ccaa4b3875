/* The kernels. Their names are what a profiler shows. */
#include "kernels/bridged.h"
#include "kernels/note.h"
#include "kernels/one_sided.h"

/* A block gets 99 KiB of shared memory at compute capability 8.6, 8.9 and 12. */
static_assert(sizeof(tutti_list_memory) + TUTTI_BLOCK_LANDING_BYTES <= 99 * 1024);
static_assert(sizeof(tutti_bridged_memory) + TUTTI_BLOCK_LANDING_BYTES <= 99 * 1024);

extern "C" __global__ void __launch_bounds__(TUTTI_PACKET_THREADS, 1)
    tutti_small_collective(const __grid_constant__ tutti_world world,
                           const __grid_constant__ tutti_work work)
{
    __shared__ tutti_roster roster;
    tutti_packet_kernel(&world, &work, &roster);
}

/* The higher bound makes a block leave a quarter of the registers free, so that small kernels can
 * run beside it while it waits for a peer. */
extern "C" __global__ void __launch_bounds__(TUTTI_BULK_THREADS * 5 / 4, 1)
    tutti_large_collective(const __grid_constant__ tutti_world world,
                           const __grid_constant__ tutti_work work)
{
    __shared__ tutti_bulk_memory memory;
    __shared__ tutti_phase phases[TUTTI_PHASES];
    tutti_bulk_kernel(&world, &work, &memory, phases);
}

extern "C" __global__ void __launch_bounds__(TUTTI_PACKET_THREADS, 1)
    tutti_small_messages(const __grid_constant__ tutti_world world,
                         const __grid_constant__ tutti_list list)
{
    tutti_note_kernel(&world, &list);
}

extern "C" __global__ void __launch_bounds__(TUTTI_BULK_THREADS, 1)
    tutti_group(const __grid_constant__ tutti_world world, const __grid_constant__ tutti_list list)
{
    __shared__ tutti_list_memory memory;
    tutti_list_kernel(&world, &list, &memory);
}

extern "C" __global__ void __launch_bounds__(TUTTI_BULK_THREADS, 1)
    tutti_across_nodes(const __grid_constant__ tutti_world world,
                       const __grid_constant__ tutti_list list)
{
    __shared__ tutti_bridged_memory memory;
    tutti_bridged_kernel(&world, &list, &memory);
}

extern "C" __global__ void __launch_bounds__(TUTTI_BULK_THREADS, 1)
    tutti_put_or_sum(const __grid_constant__ tutti_world world,
                     const __grid_constant__ tutti_sweep sweep)
{
    __shared__ tutti_bulk_memory memory;
    tutti_sweep_kernel(&world, &sweep, &memory);
}

extern "C" __global__ void __launch_bounds__(TUTTI_WARP_THREADS, 1)
    tutti_signal_or_wait(const __grid_constant__ tutti_world world,
                         const __grid_constant__ tutti_signalling what)
{
    __shared__ tutti_work work;
    tutti_signal_kernel(&world, &what, &work);
}

extern "C" __global__ void __launch_bounds__(TUTTI_BULK_THREADS, 1)
    tutti_overlap_audit(const __grid_constant__ tutti_world world,
                        const __grid_constant__ tutti_audit audit)
{
    __shared__ uint64_t causes[TUTTI_NODE_RANKS];
    tutti_audit_kernel(&world, &audit, causes);
}
