/* Launches a batch: one kernel for its collectives and messages, and one for each one-sided call.
 * If it has collectives, its small sends get a kernel of their own before them. */
#pragma once

#include "base/error.h"
#include "runtime/plan/request.h"

/* Finds what would stop the launch, so that a group can be refused as a whole. */
TUTTI_MUST_CHECK tutti_status tutti_batch_check(struct tutti_batch batch,
                                                struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_batch_launch(struct tutti_batch batch,
                                                 struct tutti_error *error);

double tutti_batch_microseconds(struct tutti_batch batch);
