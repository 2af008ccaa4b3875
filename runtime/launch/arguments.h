/* Checks of what callers pass. Each error names the argument, its value and what was expected. Any
 * thread may call. */
#pragma once

#include "runtime/device/device.h"
#include "runtime/plan/request.h"

static inline tutti_status tutti_check_given(const char *name, const void *pointer,
                                             struct tutti_error *error)
{
    return pointer != NULL
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is NULL, expected a pointer", name);
}

static inline tutti_status tutti_check_range(const char *name, int value, int least, int most,
                                             struct tutti_error *error)
{
    return value >= least && value <= most
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is %d, expected %d to %d", name, value,
                            least, most);
}

static inline tutti_status tutti_check_type(tutti_type type, struct tutti_error *error)
{
    return tutti_check_range("datatype", (int)type, 0, TUTTI_TYPES - 1, error);
}

static inline tutti_status tutti_check_one_node(int nodes, struct tutti_error *error)
{
    return nodes == 1 ? TUTTI_OK
                      : TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                                   "the communicator spans %d nodes, expected one", nodes);
}

/* Checks that the device can reach the buffer, and records in it which allocation it is in. */
TUTTI_MUST_CHECK tutti_status tutti_resolve_buffer(const struct tutti_device *device,
                                                   const char *name, struct tutti_buffer *buffer,
                                                   tutti_stream stream, struct tutti_error *error);

/* Checks all of a request but its operator, and sizes its buffers for this rank. */
TUTTI_MUST_CHECK tutti_status tutti_resolve_request(const struct tutti_device *device, int rank,
                                                    int ranks, struct tutti_request *request,
                                                    struct tutti_error *error);
