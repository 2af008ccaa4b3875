/* One thread's view of the call that its block is running. */
#pragma once

#include "kernels/abi/route.h"
#include "kernels/machine/primitives.h"

/* What the threads of a block share. On a GPU it is in shared memory. */
struct tutti_peer_table {
    uint64_t scalars[TUTTI_NODE_RANKS];
    const char *inputs[TUTTI_NODE_RANKS];
    char *outputs[TUTTI_NODE_RANKS];
};

struct tutti_call {
    const struct tutti_dev_comm *comm;
    const struct tutti_work *work;
    struct tutti_peer_table *peer_table;
    struct tutti_tile_addresses *addresses; /* this team's */
    struct tutti_counters now;
    uint32_t block; /* the logical block of the work that is being run: see grid.h */
    bool ok;        /* once false, this thread publishes nothing more */
};

TUTTI_INLINE char *tutti_heap_base(const struct tutti_dev_comm *comm, uint32_t rank)
{
    return comm->heaps + (uint64_t)rank * comm->heap_bytes;
}

TUTTI_INLINE struct tutti_heap *tutti_heap_of(const struct tutti_dev_comm *comm, uint32_t rank)
{
    return (struct tutti_heap *)tutti_heap_base(comm, rank);
}

/* The first team is the usher: it signals and waits, so that the workers need not stop moving
 * data. A block with one team does both jobs. */
TUTTI_INLINE bool tutti_is_sync_warp(void)
{
    return tutti_warp() == 0;
}

/* A CPU's only thread both signals and moves data. On a GPU the answer is a constant. */
TUTTI_INLINE uint32_t tutti_sync_warps(void)
{
    return TUTTI_LANES > 1 || tutti_warps() > 1 ? 1 : 0;
}

/* On a GPU, every block that moves large messages has the same size. */
TUTTI_INLINE uint32_t tutti_bulk_workers(void)
{
    return (TUTTI_LANES > 1 ? TUTTI_BULK_THREADS / TUTTI_LANES : tutti_warps()) -
           tutti_sync_warps();
}

TUTTI_INLINE bool tutti_is_worker(void)
{
    return tutti_warp() >= tutti_sync_warps();
}

TUTTI_INLINE struct tutti_reduction tutti_reduction_of(const struct tutti_call *call)
{
    struct tutti_reduction reduction = {call->work->type, call->work->op, call->comm->ranks,
                                        call->peer_table->scalars};
    return reduction;
}

/* Moves a tile whose places the team's lanes have just listed. */
TUTTI_INLINE void tutti_move_listed(const struct tutti_call *call, struct tutti_tile tile)
{
    tutti_warp_sync();
    if (tile.bytes > 0 && tile.targets > 0) {
        tutti_move(call->addresses, tile, tutti_reduction_of(call));
    }
    tutti_warp_sync();
}

TUTTI_INLINE void tutti_tally(const struct tutti_call *call, uint32_t protocol)
{
    if (call->block == 0 && tutti_thread() == 0) {
        tutti_add(&call->comm->state->tally[protocol], 1);
    }
}
