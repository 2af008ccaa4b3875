/* Launches a batch: one kernel for its collectives and messages, and one for each one-sided call.
 * If it has collectives, its small sends get a kernel of their own before them. Any thread that
 * holds the communicator may call. */
#pragma once

#include "runtime/launch/launcher.h"

/* Finds what would stop the launch, so that a group can be refused as a whole. A failure of the
 * communicator then counts as reported. */
TUTTI_MUST_CHECK tutti_status tutti_batch_admit(struct tutti_batch batch,
                                                struct tutti_error *error);

/* It takes the queue's lock, and may reorder the requests. */
TUTTI_MUST_CHECK tutti_status tutti_batch_launch(struct tutti_batch batch,
                                                 struct tutti_error *error);

/* The cost model's estimate of its time. */
double tutti_batch_microseconds(struct tutti_batch batch);
