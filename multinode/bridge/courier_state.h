/*
 * One courier's part in the current net op. The courier turns the op's transfers into requests as
 * the kernel reaches them, and tells the kernel what is done. Only the courier's own thread uses
 * its state.
 */
#pragma once

#include "multinode/bridge/connection.h"

enum {
    TUTTI_STEP_WINDOW = 64 /* the steps that can have requests in flight */
};

/* The messages to one peer, or from one. */
struct tutti_courier_flow {
    const struct tutti_net_transfer *transfer;
    const struct tutti_net_transfer *end;
    uint64_t chunk; /* this courier's next chunk of the message in `transfer` */
    uint32_t open;  /* requests in flight */
};

struct tutti_courier_state {
    struct tutti_courier_control *control;
    struct tutti_connections *connections;
    uint32_t couriers; /* of the communicator */
    uint64_t ticket;   /* of the latest net op that it has taken up */
    bool is_active;    /* once it is not, the kernel may replace the net op at any moment */

    /* For a collective. */
    uint32_t posted[2];               /* the next step to receive, and to send */
    uint32_t done;                    /* the first step that is not complete */
    uint32_t open[TUTTI_STEP_WINDOW]; /* each step's requests in flight */

    /* For a group's messages. */
    uint32_t flow_count;
    struct tutti_courier_flow *flows;
};

/* `begin` takes up a net op. `advance` posts what is ready, and clears `is_active` at the op's
 * end. */
void tutti_courier_collective_begin(struct tutti_courier_state *state);
TUTTI_MUST_CHECK tutti_status tutti_courier_collective_advance(struct tutti_courier_state *state,
                                                               struct tutti_error *error);

/* The same for a group's messages. */
void tutti_courier_p2p_begin(struct tutti_courier_state *state);
TUTTI_MUST_CHECK tutti_status tutti_courier_p2p_advance(struct tutti_courier_state *state,
                                                        struct tutti_error *error);
