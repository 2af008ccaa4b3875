/* Finds out which rank holds up a call that has waited long, and what that rank last did. */
#pragma once

#include "runtime/health/health.h"

struct tutti_hang_report {
    struct tutti_health *health;
    struct tutti_wait wait;
    bool fails;             /* the communicator with the report, and does not only log it */
    atomic_bool is_running; /* while it is set, nobody else may change or free the struct */
};

/* The control thread calls this. Other nodes may be slow to answer, so the work runs on a thread of
 * its own. */
void tutti_hang_report_start(struct tutti_hang_report *report);
