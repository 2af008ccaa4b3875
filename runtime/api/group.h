/* The calling thread's group, which collects calls until its end. Outside a group, what is added
 * starts at once. */
#pragma once

#include "runtime/api/task.h"
#include "runtime/plan/request.h"

/* The caller holds the request's communicator. */
TUTTI_MUST_CHECK tutti_status tutti_group_add_request(struct tutti_request *request,
                                                      struct tutti_error *error);

/* Takes the task over, and the hold on its communicator. */
TUTTI_MUST_CHECK tutti_status tutti_group_add_task(struct tutti_task *task,
                                                   struct tutti_error *error);

/* Like tutti_report, but a failure also fails the open group, if there is one. */
tutti_status tutti_group_report(tutti_status status, const struct tutti_error *error);

bool tutti_group_is_open(void);
