/* The wrapper of an API call: it holds the communicator while the call's body runs. */
#pragma once

#include "runtime/api/report.h"
#include "runtime/comm/comm.h"
#include "runtime/launch/arguments.h"

static inline tutti_status tutti_call_end(tutti_comm *comm, tutti_status status)
{
    tutti_comm_release(comm);
    return status;
}

/* Both give the status of `body`, or the error of a handle that cannot be used, in which case
 * `body` is not evaluated. They differ as tutti_comm_hold and tutti_comm_enter do. */
#define TUTTI_HELD(comm, error, body) \
    (tutti_comm_hold(comm, error) == TUTTI_OK ? tutti_call_end(comm, body) : (error)->status)
#define TUTTI_ENTERED(comm, error, body) \
    (tutti_comm_enter(comm, error) == TUTTI_OK ? tutti_call_end(comm, body) : (error)->status)
