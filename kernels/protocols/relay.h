/*
 * The relay protocol, for collectives across nodes: the steps of steps.h, with the couriers as a
 * peer, on the program of program.h. The links inside the node, PCIe and the network all work at
 * the same time, each on another round.
 *
 * The couriers need a step from all blocks before any block can go on. So each step of each block
 * is a logical block of its own (grid.h), which any block of the grid may claim.
 */
#pragma once

#include "kernels/protocols/steps.h"

/* For the whole block: runs one step of one logical block. `net_op` points into the list. */
TUTTI_INLINE void tutti_relay_run(struct tutti_call *call, const struct tutti_program *program,
                                  const uint64_t *net_op, uint32_t step)
{
    struct tutti_steps steps = {
        .multinode = true, .program = program, .first = step, .end = step + 1};
    if (!call->ok) {
        return;
    }
    if (step == 0 && call->block == 0 && tutti_is_sync_warp()) {
        tutti_tally(call, TUTTI_RELAY);
        tutti_send_signature(call, true, true);
        tutti_post_net_op(call, &tutti_relay_of(call)->net_op, net_op);
    }
    tutti_run_steps(call, steps);
}
