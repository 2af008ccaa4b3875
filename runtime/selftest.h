/* The known-answer test that multicast must pass before it is used. */
#pragma once

#include "ipc/mesh.h"
#include "runtime/plan.h"
#include "runtime/queue.h"

/* Collective. It leaves the same verdict in `objection` on all ranks, and fails only if the ranks
 * can no longer work together. */
TUTTI_MUST_CHECK tutti_status tutti_selftest_multicast(struct tutti_queue *queue,
                                                       struct tutti_planner planner,
                                                       struct tutti_mesh *mesh,
                                                       struct tutti_error *objection,
                                                       struct tutti_error *error);
