/* The collective part of making a communicator, by create, split or shrink alike. */
#pragma once

#include "runtime/comm/parent_watch.h"

/* The communicator has its invitation, rank, ranks and config. It also has its settings and device
 * unless `pending_error` says why not: the rank then still meets its peers, in order to tell them.
 */
TUTTI_MUST_CHECK tutti_status tutti_startup(tutti_comm *comm, struct tutti_parent_watch *watch,
                                            const struct tutti_error *pending_error,
                                            struct tutti_error *error);
