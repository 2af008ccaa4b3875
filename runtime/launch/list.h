/* Puts a group's calls on one communicator into the items of a list. */
#pragma once

#include "base/error.h"
#include "base/words.h"
#include "runtime/plan/request.h"

struct tutti_listing {
    struct tutti_list list; /* its counts; the items are the communicator's */
    uint32_t blocks;
    uint32_t net_ops;         /* that the kernel will give the bridge */
    uint64_t largest_message; /* in bytes */
};

/* With the queue's lock. It starts with its counts zeroed. */
TUTTI_MUST_CHECK tutti_status tutti_list_write(struct tutti_batch batch,
                                               struct tutti_listing *listing,
                                               struct tutti_error *error);
