/* A batch on a GPU, whose calls may name several streams. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "runtime/plan/request.h"

/* Fails if joining them would spoil a graph capture, or draw a stream into one. */
TUTTI_MUST_CHECK tutti_status tutti_streams_check(struct tutti_batch batch,
                                                  struct tutti_error *error);

/* The kernel runs on the first call's stream. The other streams join it `before`, and wait after.
 */
TUTTI_MUST_CHECK tutti_status tutti_streams_join(struct tutti_batch batch, bool before,
                                                 struct tutti_error *error);
