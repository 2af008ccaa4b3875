/* The calls of one group on one communicator, which become one launch. */
#pragma once

#include "base/error.h"
#include "runtime/request.h"

struct tutti_batch {
    tutti_comm *comm;
    const struct tutti_request *requests; /* the first is on `comm`; others' are passed over */
    size_t count;
};

/* Finds what would stop the launch, so that a group can be refused as a whole. */
TUTTI_MUST_CHECK tutti_status tutti_batch_check(struct tutti_batch batch,
                                                struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_batch_launch(struct tutti_batch batch,
                                                 struct tutti_error *error);

double tutti_batch_microseconds(struct tutti_batch batch);

static inline const struct tutti_request *tutti_batch_next(struct tutti_batch batch,
                                                           const struct tutti_request *request)
{
    while (++request < batch.requests + batch.count) {
        if (request->comm == batch.comm) {
            return request;
        }
    }
    return NULL;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_FOR_REQUESTS(request, batch)                                        \
    for (const struct tutti_request *request = (batch).requests; request != NULL; \
         request = tutti_batch_next(batch, request))
// NOLINTEND(bugprone-macro-parentheses)
