/* Put, signal and wait. Each is a launch of its own, in a group too. */
#pragma once

#include "runtime/launch/launcher.h"

/* Checks the fields that only these requests have. Any thread may call. */
TUTTI_MUST_CHECK tutti_status tutti_one_sided_check(const struct tutti_launcher *launcher,
                                                    const struct tutti_request *request,
                                                    struct tutti_error *error);

/* The caller holds the queue's lock, and has entered the device. */
TUTTI_MUST_CHECK tutti_status tutti_one_sided_launch(struct tutti_launcher *launcher,
                                                     const struct tutti_request *request,
                                                     tutti_stream stream,
                                                     struct tutti_error *error);
