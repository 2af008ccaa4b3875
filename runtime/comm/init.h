/* Makes a communicator. Create, split and shrink all come through here. */
#pragma once

#include "runtime/comm/comm.h"
#include "runtime/comm/parent_watch.h"

/* A communicator that is yet to be initialised. The caller gets one hold on it. */
TUTTI_MUST_CHECK tutti_status tutti_comm_allocate(tutti_comm **comm, struct tutti_error *error);

/* Collective, on one thread. The caller has set the unique id, the rank, the ranks and the config.
 * It has also set the settings and the device, unless `pending_error` says why it could not. The
 * rank then still finds its peers, in order to tell them. */
TUTTI_MUST_CHECK tutti_status tutti_comm_init(tutti_comm *comm, struct tutti_parent_watch *watch,
                                              const struct tutti_error *pending_error,
                                              struct tutti_error *error);
