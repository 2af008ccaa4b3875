/* The host back end as a machine: one block of one thread, on memory that is where it seems. */
#pragma once

#include <sched.h>
#include <time.h>

#include "kernels/machine/cpu/access.h"

enum {
    TUTTI_CPU_WARP_TILE_BYTES = 1 << 20,
    TUTTI_BLOCK_FLOWS = TUTTI_MULTINODE_FLOW_LIMIT,
};

TUTTI_INLINE uint32_t tutti_block(void)
{
    return 0;
}

TUTTI_INLINE uint32_t tutti_blocks(void)
{
    return 1;
}

TUTTI_INLINE uint32_t tutti_thread(void)
{
    return 0;
}

TUTTI_INLINE uint32_t tutti_threads(void)
{
    return 1;
}

TUTTI_INLINE bool tutti_block_all(bool value)
{
    return value;
}

/* Spins, then yields, then sleeps for longer and longer, up to a millisecond. */
TUTTI_INLINE bool tutti_pause(const struct tutti_dev_comm *comm, uint32_t polls)
{
    const uint32_t yields = 200;
    if (polls <= comm->spin_polls) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
        return false;
    }
    polls -= comm->spin_polls;
    if (polls <= yields) {
        sched_yield();
        return false;
    }
    struct timespec nap = {0, polls - yields < 1000 ? (polls - yields) * 1000L : 1000000L};
    nanosleep(&nap, NULL);
    return true;
}

/* Where the bytes really are. A machine may shorten `*bytes` to what lies there in one piece. */
TUTTI_INLINE void *tutti_reach(const void *address, size_t *bytes, enum tutti_access access)
{
    (void)bytes;
    (void)access;
    return (void *)address;
}

TUTTI_INLINE void tutti_fence_aliases(void)
{
}

/* There is no switch, so no plan for the host asks for these. */
TUTTI_INLINE void tutti_switch_sum(void *sum, const void *address, size_t bytes, uint32_t type)
{
    (void)sum;
    (void)address;
    (void)bytes;
    (void)type;
}

TUTTI_INLINE void tutti_switch_store(void *address, const void *data, size_t bytes)
{
    (void)address;
    (void)data;
    (void)bytes;
}
