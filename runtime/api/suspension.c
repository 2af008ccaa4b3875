/* The API's suspend and resume. */
#include "runtime/domain/suspension.h"

#include <stdlib.h>

#include "base/descriptors.h"
#include "runtime/api/call.h"
#include "runtime/api/group.h"

struct suspension {
    struct tutti_task task;
    bool suspends; /* or else it resumes */
};

/* If an exchange fails, the ranks are out of step, and the communicator fails too. */
static tutti_status run(struct tutti_task *task, struct tutti_error *error)
{
    struct tutti_domain *domain = &task->comm->domain;
    bool suspends = ((struct suspension *)task)->suspends;
    struct tutti_error fallback;
    if (domain->is_suspended == suspends) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the communicator is %s suspended",
                          suspends ? "already" : "not");
    }
    TUTTI_CONTEXT_GUARD(tutti_device_enter_relaxed(domain->device));
    if ((suspends ? tutti_domain_suspend : tutti_domain_resume)(domain, &fallback, error) !=
        TUTTI_OK) {
        tutti_comm_conclude(task->comm, error);
        return error->status;
    }
    *error = fallback;
    return error->status == TUTTI_OK ? TUTTI_OK
                                     : tutti_error_explain(error, suspends ? "suspend" : "resume");
}

static tutti_status submit(tutti_comm *comm, bool suspends, struct tutti_error *error)
{
    TUTTI_TRY(tutti_health_report(&comm->health, error));
    tutti_fill_standard_descriptors();
    struct suspension *job = malloc(sizeof *job);
    if (job == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *job = (struct suspension){{.comm = tutti_comm_retain(comm), .run = run}, suspends};
    return tutti_group_add_task(&job->task, error);
}

tutti_status tutti_comm_suspend(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_group_report(TUTTI_ENTERED(comm, &error, submit(comm, true, &error)), &error);
}

tutti_status tutti_comm_resume(tutti_comm *comm)
{
    struct tutti_error error;
    return tutti_group_report(TUTTI_ENTERED(comm, &error, submit(comm, false, &error)), &error);
}
