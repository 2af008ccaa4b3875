/* Waits for descriptors to become readable, on io_uring or, where that is denied, on epoll. A loop
 * belongs to one thread at a time. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct tutti_loop;

TUTTI_MUST_CHECK tutti_status tutti_loop_create(struct tutti_loop **loop,
                                                struct tutti_error *error);
void tutti_loop_destroy(struct tutti_loop *loop);

bool tutti_loop_uses_io_uring(const struct tutti_loop *loop);

/* Asks for one event. The descriptor must stay open until that has come; shutdown(2) brings it. */
TUTTI_MUST_CHECK tutti_status tutti_loop_arm(struct tutti_loop *loop, int descriptor, void *tag,
                                             struct tutti_error *error);

/* Call it before closing a descriptor that has been armed. */
void tutti_loop_forget(struct tutti_loop *loop, int descriptor);

/* Sleeps until an event comes, and returns its tag. Returns NULL if it is interrupted. */
void *tutti_loop_wait(struct tutti_loop *loop);
