/* Put, signal and wait. Each is a launch of its own, in a group too. */
#pragma once

#include "base/error.h"
#include "runtime/plan/request.h"

/* Checks what only these requests have. */
TUTTI_MUST_CHECK tutti_status tutti_one_sided_check(const struct tutti_request *request,
                                                    struct tutti_error *error);

/* With the queue's lock, on an entered device. */
TUTTI_MUST_CHECK tutti_status tutti_one_sided_launch(const struct tutti_request *request,
                                                     tutti_stream stream,
                                                     struct tutti_error *error);
