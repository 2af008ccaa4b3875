/* The known-answer test that RDMA must pass before it is used. Active ports need not reach each
 * other. */
#pragma once

#include "multinode/atlas.h"
#include "multinode/bridge/nic.h"
#include "multinode/meeting/meeting.h"

/* Collective. Each rank writes a few packets to another, on the next node if nodes are of one size.
 * It leaves a verdict in `objection` that has the same status on all ranks, and fails only if the
 * meeting does. */
TUTTI_MUST_CHECK tutti_status tutti_rdma_trial(const struct tutti_nic_port *port,
                                               const struct tutti_atlas *atlas,
                                               struct tutti_meeting *meeting,
                                               struct tutti_error *objection,
                                               struct tutti_error *error);
