/* One courier's part in the order on the desk. It turns ports into parcels as the kernel gets to
 * them, and tells the kernel what is done. */
#pragma once

#include "multinode/bridge/wires.h"

enum {
    TUTTI_STEP_WINDOW = 64 /* the steps that can have parcels on their way */
};

/* The messages to one peer, or from one. */
struct tutti_mailing {
    const struct tutti_port *port;
    const struct tutti_port *end;
    uint64_t chunk; /* the next of the port's message for this courier */
    uint32_t open;  /* parcels */
};

struct tutti_errand {
    struct tutti_desk *desk;
    struct tutti_wires *wires;
    uint32_t couriers; /* of the communicator */
    uint64_t ticket;
    bool is_active; /* once it is not, the order may be replaced at any moment */

    uint32_t posted[2]; /* the next step to receive, and to send */
    uint32_t done;
    uint32_t open[TUTTI_STEP_WINDOW];

    uint32_t flow_count;
    struct tutti_mailing *flows;
};

/* For a collective. */
void tutti_steps_begin(struct tutti_errand *errand);
TUTTI_MUST_CHECK tutti_status tutti_steps_advance(struct tutti_errand *errand,
                                                  struct tutti_error *error);

/* For a group's messages. */
void tutti_mail_begin(struct tutti_errand *errand);
TUTTI_MUST_CHECK tutti_status tutti_mail_advance(struct tutti_errand *errand,
                                                 struct tutti_error *error);
