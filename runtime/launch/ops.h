/* A communicator's scaled sums. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "runtime/plan/request.h"

struct tutti_scaled_sum;

struct tutti_ops {
    pthread_mutex_t lock;
    struct tutti_scaled_sum *sums;
    int capacity;
    int count;      /* of the slots that have ever been used */
    int first_free; /* one of those, plus one, or 0 */
};

/* Turns the request's operator into a built-in one, or into TUTTI_SCALED_SUM and its scalar. */
TUTTI_MUST_CHECK tutti_status tutti_ops_resolve(struct tutti_ops *ops,
                                                struct tutti_request *request,
                                                struct tutti_error *error);

void tutti_ops_release(struct tutti_ops *ops);
