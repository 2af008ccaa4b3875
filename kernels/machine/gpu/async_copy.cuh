/* A warp's stage is its own part of the block's dynamic shared memory. Asynchronous copies fill it,
 * and take no registers while they are in flight. */
#pragma once

#include <algorithm>

#include "kernels/machine/gpu/access.cuh"

/* A spare vector lies on each side of a row. */
TUTTI_INLINE uint4 *tutti_first_row()
{
    extern __shared__ uint4 tutti_smem_stages[];
    return tutti_smem_stages + 1 +
           threadIdx.x / TUTTI_LANES * (TUTTI_WARP_SMEM_BYTES / TUTTI_VECTOR_BYTES);
}

/*
 * The evict-first hint on an asynchronous copy gains about 5%. But ptxas before 13.4 can turn it
 * into an illegal instruction, so of the older toolkits only the build that has run on a GPU uses
 * it. Even that build does without if sm_90 is its newest architecture, since a driver's own ptxas
 * may then compile its PTX.
 */
constexpr int tutti_toolkit = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__;
constexpr bool tutti_has_evict_first =
    tutti_toolkit >= 1304 ||
    (tutti_toolkit == 1300 && __CUDA_ARCH__ == 900 && std::max({__CUDA_ARCH_LIST__}) > 900);

/* The vector passes through the first-level cache, so that a sector which it shares with a
 * neighbour or an edge is fetched only once. */
TUTTI_INLINE void tutti_smem_load_vector(uint4 *to, const char *from)
{
    uint32_t shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
    if constexpr (tutti_has_evict_first) {
        uint64_t once;
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(once));
        asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared),
                     "l"(from), "l"(once));
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from));
    }
}

TUTTI_INLINE void tutti_smem_await()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
}
