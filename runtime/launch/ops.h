/* A communicator's own operators, which are sums of scaled inputs. Any thread may call. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "runtime/plan/request.h"

struct tutti_scaled_sum {
    bool in_use;
    bool is_address; /* the scalar is in GPU memory, and is read when the kernel runs */
    tutti_type type;
    uint64_t scalar;
    int next_free; /* like `first_free` */
};

struct tutti_ops {
    pthread_mutex_t lock;
    struct tutti_scaled_sum *sums;
    int capacity;
    int count;      /* of the slots that have ever been used */
    int first_free; /* one of those, plus one, or 0 */
};

TUTTI_MUST_CHECK tutti_status tutti_ops_add(struct tutti_ops *ops, struct tutti_scaled_sum sum,
                                            tutti_op *op, struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_ops_remove(struct tutti_ops *ops, tutti_op op,
                                               struct tutti_error *error);

/* Turns the request's operator into a built-in one, or into TUTTI_SCALED_SUM and its scalar. */
TUTTI_MUST_CHECK tutti_status tutti_ops_resolve(struct tutti_ops *ops,
                                                struct tutti_request *request,
                                                struct tutti_error *error);

void tutti_ops_release(struct tutti_ops *ops);
