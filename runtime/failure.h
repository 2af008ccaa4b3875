/* Puts what a failed kernel or the bridge has found into words. It makes no driver call. */
#pragma once

#include "multinode/wires.h"

/* TUTTI_OK if no kernel has failed. */
TUTTI_MUST_CHECK tutti_status tutti_failure_read(const tutti_comm *comm, struct tutti_error *error);

/* What the other nodes are told of a dispute or, given NULL, of a kernel's failure. */
void tutti_failure_for_peers(const tutti_comm *comm, const struct tutti_dispute *dispute,
                             struct tutti_error *error);
