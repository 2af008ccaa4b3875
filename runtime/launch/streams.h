/* The calls of a batch on a GPU may name several streams. Any thread that holds the communicator
 * may check them; joining them needs the queue's lock and an entered device. */
#pragma once

#include "runtime/launch/launcher.h"

/* Fails if joining them would spoil a graph capture, or draw a stream into one. */
TUTTI_MUST_CHECK tutti_status tutti_streams_check(struct tutti_batch batch,
                                                  struct tutti_error *error);

/* The kernel runs on the first call's stream. With `before` that stream waits for the others, and
 * without it they wait for that stream. */
TUTTI_MUST_CHECK tutti_status tutti_streams_join(struct tutti_batch batch, bool before,
                                                 struct tutti_error *error);
