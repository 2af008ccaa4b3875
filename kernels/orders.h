/* The kernels' side of the desk. To a block the bridge is one more peer. */
#pragma once

#include "kernels/desk.h"
#include "kernels/wait.h"

/* It differs from one work to the next, and is never zero. */
TUTTI_INLINE uint64_t tutti_ticket(const struct tutti_call *call)
{
    return call->now.arrivals + 1;
}

/* For one team. The couriers have finished with the previous order, since its kernel has. */
TUTTI_INLINE void tutti_place_order(const struct tutti_call *call, const struct tutti_order *order,
                                    const uint64_t *item)
{
    struct tutti_desk *desk = call->world->desk;
    uint32_t words =
        TUTTI_WORDS(struct tutti_order) + order->ports * TUTTI_WORDS(struct tutti_port);
    TUTTI_FOR_LANES(index, words) {
        tutti_store((uint64_t *)&desk->order + index, tutti_load_settled(item + index));
    }
    if (tutti_lane() == 0) {
        tutti_store(&desk->clock, call->now.clock);
        tutti_store(&desk->sequence, call->now.sequence);
    }
    tutti_team_sync();
    TUTTI_FOR_LANES(courier, order->couriers) {
        tutti_store_release(&desk->couriers[courier].ticket, tutti_ticket(call));
    }
}

/* For the usher, after a barrier, as tutti_publish is. */
TUTTI_INLINE void tutti_tell_couriers(const struct tutti_call *call, uint32_t steps)
{
    if (tutti_lane() == 0) {
        tutti_store_release(&call->world->desk->progress[tutti_block()], call->now.clock + steps);
    }
}

/* For the usher, before a barrier. If a courier fails, it ends this wait by the abort word. */
TUTTI_INLINE void tutti_await_couriers(struct tutti_call *call, const struct tutti_order *order,
                                       uint64_t goal)
{
    TUTTI_FOR_LANES(courier, order->couriers) {
        const struct tutti_pigeonhole *hole = &call->world->desk->couriers[courier];
        const uint64_t *word = order->signature.low != 0 ? &hole->done : &hole->served;
        struct tutti_patience patience = {0, 0};
        while ((int64_t)(tutti_load(word) - goal) < 0 && tutti_keep_waiting(call, &patience, 0)) {
        }
        tutti_acquire(word);
    }
}
