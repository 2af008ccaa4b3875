/* Watches over a communicator from the control thread, so that nothing depends on the program's
 * asking: it passes failures on, times waits, and keeps the logbook. It starts zeroed. */
#pragma once

#include <stdatomic.h>

#include "ipc/control.h"
#include "runtime/request.h"
#include "runtime/watch/logbook.h"
#include "runtime/watch/teller.h"

struct tutti_sentry {
    struct tutti_patrol patrol;
    tutti_comm *comm;
    struct tutti_logbook *logbook;
    int descriptor;

    uint64_t calls;      /* in the logbook at the last round */
    uint64_t work;       /* that waits, or last did */
    int64_t waited;      /* the kernels' clock of waits at the last round */
    double last_waiting; /* when a round last saw a wait */
    double wait_seconds; /* of that work */
    bool is_in_kernel;   /* and not in an overlap */
    bool has_reported;
    bool has_timed_out;
    atomic_bool inquires; /* on a thread of its own */
    struct tutti_teller teller;
};

TUTTI_MUST_CHECK tutti_status tutti_sentry_open(tutti_comm *comm, struct tutti_error *error);

/* Once init has succeeded. */
void tutti_sentry_post(tutti_comm *comm);

/* Under the queue's lock. */
void tutti_sentry_log(struct tutti_sentry *sentry, const struct tutti_request *request);

/* Ends its rounds. Returns false while something that it has started still runs. */
bool tutti_sentry_dismiss(struct tutti_sentry *sentry);

void tutti_sentry_close(struct tutti_sentry *sentry);
