/* Fills what a failed call would have changed with 0xFF, which is NaN in every float type. Each
 * function is for one whole block: the last of its work to arrive (grid.h). */
#pragma once

#include "kernels/sync/call.h"

TUTTI_COLD void tutti_poison_bytes(char *start, uint64_t bytes)
{
    uint32_t head = (uint32_t)tutti_min(bytes, -(uintptr_t)start % TUTTI_LINE_BYTES);
    if (head > 0 && tutti_thread() == 0) {
        tutti_store_line(start, UINT64_MAX, head);
    }
    for (uint64_t at = head + (uint64_t)tutti_thread() * TUTTI_LINE_BYTES; at < bytes;
         at += (uint64_t)tutti_threads() * TUTTI_LINE_BYTES) {
        tutti_store_line(start + at, UINT64_MAX, (uint32_t)tutti_clip(bytes, at, TUTTI_LINE_BYTES));
    }
}

/* Poisons the output, but for the bytes from `start` up to `end`. */
TUTTI_INLINE void tutti_poison_around(const struct tutti_work *work, uint64_t start, uint64_t end)
{
    if (work->output != NULL) {
        tutti_poison_bytes(work->output, start);
        tutti_poison_bytes(work->output + end, work->route.output_bytes - end);
    }
}

/* Spares a root's source and a rank's own shard, which an in-place copy leaves where they are. */
TUTTI_INLINE void tutti_poison_output(const struct tutti_dev_comm *comm,
                                      const struct tutti_work *work)
{
    const struct tutti_route *route = &work->route;
    uint64_t start = 0;
    uint64_t end = 0;
    if (work->output == NULL) {
        return;
    }
    if (work->op == TUTTI_NO_OP && tutti_span_has_me(comm, route->senders)) {
        bool whole = tutti_route_has_two_hops(route);
        uint32_t owner = whole ? 0 : tutti_span_index(comm, route->owners, comm->rank);
        uint32_t sender = tutti_span_index(comm, route->senders, comm->rank);
        uint64_t kept = tutti_output_offset(route, sender, owner);
        if (work->output + kept == work->input + owner * route->input_stride) {
            start = kept;
            end = kept + (whole ? route->output_bytes : route->piece_bytes);
        }
    }
    tutti_poison_around(work, start, end);
}
