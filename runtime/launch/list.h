/* Writes a batch's collectives and messages as a list, which one kernel then runs. The list's items
 * go into the launcher's `items`: the works, then the flows, the messages and the net_op. A flow is
 * all the messages in one direction between this rank and one peer. */
#pragma once

#include "runtime/launch/launcher.h"

/* What the launch needs to know of a list. */
struct tutti_listing {
    struct tutti_list list; /* the counts, without the items */
    uint32_t blocks;
    uint32_t net_ops;         /* that the kernel will give the couriers */
    uint64_t largest_message; /* in bytes */
};

/* The caller holds the queue's lock, and has zeroed the listing's counts. */
TUTTI_MUST_CHECK tutti_status tutti_list_write(struct tutti_batch batch,
                                               struct tutti_listing *listing,
                                               struct tutti_error *error);
