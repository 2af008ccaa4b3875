/* Finds out who holds up a call that has waited long, and what that rank last did. */
#pragma once

#include <stdatomic.h>

#include "runtime/health/status_page.h"

/* Logs it or, if `fails`, fails the communicator with it. Other nodes may be slow to answer, so it
 * runs on a thread of its own, and `runs` is set for as long as that uses the communicator. */
void tutti_hang_report_start(tutti_comm *comm, const struct tutti_wait *wait, bool fails,
                             atomic_bool *runs);
