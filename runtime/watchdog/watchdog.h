/* Watches over a communicator from the control thread, so that nothing depends on the program's
 * asking: it passes failures on, times waits, and keeps the logbook. It starts zeroed. */
#pragma once

#include <stdatomic.h>

#include "ipc/sockets/control.h"
#include "runtime/health/status_page.h"
#include "runtime/plan/request.h"
#include "runtime/watchdog/finished_count.h"

struct tutti_watchdog {
    struct tutti_timer timer;
    tutti_comm *comm;
    struct tutti_status_page *page;
    int descriptor;

    uint64_t calls;      /* in the logbook at the last round */
    uint64_t work;       /* that waits, or last did */
    int64_t waited;      /* the kernels' clock of waits at the last round */
    double last_waiting; /* when a round last saw a wait */
    double wait_seconds; /* of that work */
    bool is_in_kernel;   /* and not in an overlap */
    bool has_reported;
    bool has_timed_out;
    atomic_bool is_reporting; /* on a thread of its own */
    struct tutti_finished_count finished_count;
};

TUTTI_MUST_CHECK tutti_status tutti_watchdog_open(tutti_comm *comm, struct tutti_error *error);

/* Once init has succeeded. */
void tutti_watchdog_start(tutti_comm *comm);

/* Under the queue's lock. */
void tutti_watchdog_log(struct tutti_watchdog *watchdog, const struct tutti_request *request);

/* Ends its rounds. Returns false while something that it has started still runs. */
bool tutti_watchdog_stop(struct tutti_watchdog *watchdog);

void tutti_watchdog_close(struct tutti_watchdog *watchdog);
