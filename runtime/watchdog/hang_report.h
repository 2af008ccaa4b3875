/* Finds out which rank holds up a call that has waited long, and what that rank last did. */
#pragma once

#include "runtime/health/health.h"

/* Logs the report or, if `fails`, fails the communicator with it. The control thread calls this.
 * Other nodes may be slow to answer, so the work runs on a thread of its own, and `runs` is set for
 * as long as that thread uses `health`. */
void tutti_hang_report_start(struct tutti_health *health, const struct tutti_wait *wait, bool fails,
                             atomic_bool *runs);
