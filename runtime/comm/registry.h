/* The communicators of this process that may still have work. Any thread may call. A forked child
 * starts with none. */
#pragma once

#include "runtime/comm/comm.h"

void tutti_registry_add(tutti_comm *comm);

/* Returns false, and leaves it in, if somebody holds the communicator. */
bool tutti_registry_remove(tutti_comm *comm);

/* Releases `previous` and holds the next one. NULL comes before the first and after the last. */
tutti_comm *tutti_registry_next(tutti_comm *previous);

/* Visits those that have been through init, destroyed ones too. The loop must run to its end. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_FOR_COMMS(comm) for (tutti_comm *comm = NULL; (comm = tutti_registry_next(comm));)
// NOLINTEND(bugprone-macro-parentheses)
