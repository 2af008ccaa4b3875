/* One courier's part in the order on the desk. It turns ports into parcels as the kernel gets to
 * them, and tells the kernel what is done. */
#pragma once

#include "multinode/bridge/connection.h"

enum {
    TUTTI_STEP_WINDOW = 64 /* the steps that can have parcels on their way */
};

/* The messages to one peer, or from one. */
struct tutti_courier_flow {
    const struct tutti_net_transfer *transfer;
    const struct tutti_net_transfer *end;
    uint64_t chunk; /* the next of the port's message for this courier */
    uint32_t open;  /* parcels */
};

struct tutti_courier_state {
    struct tutti_courier_control *control;
    struct tutti_connections *connections;
    uint32_t couriers; /* of the communicator */
    uint64_t ticket;
    bool is_active; /* once it is not, the order may be replaced at any moment */

    uint32_t posted[2]; /* the next step to receive, and to send */
    uint32_t done;
    uint32_t open[TUTTI_STEP_WINDOW];

    uint32_t flow_count;
    struct tutti_courier_flow *flows;
};

/* For a collective. */
void tutti_courier_collective_begin(struct tutti_courier_state *state);
TUTTI_MUST_CHECK tutti_status tutti_courier_collective_advance(struct tutti_courier_state *state,
                                                               struct tutti_error *error);

/* For a group's messages. */
void tutti_courier_p2p_begin(struct tutti_courier_state *state);
TUTTI_MUST_CHECK tutti_status tutti_courier_p2p_advance(struct tutti_courier_state *state,
                                                        struct tutti_error *error);
