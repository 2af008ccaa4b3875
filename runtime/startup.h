/* The collective part of making a communicator, by create, split or shrink alike. */
#pragma once

#include "runtime/across/kin.h"

/* The communicator has its invitation, rank, ranks and config. It also has its settings and device
 * unless `trouble` says why not: the rank then still meets its peers, in order to tell them. */
TUTTI_MUST_CHECK tutti_status tutti_startup(tutti_comm *comm, struct tutti_kin *kin,
                                            const struct tutti_error *trouble,
                                            struct tutti_error *error);
