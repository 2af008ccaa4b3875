/* Tells a logbook's readers how many collectives have finished. Only the GPU knows that, so it is
 * fetched when one asks. It starts zeroed. */
#pragma once

#include <stdatomic.h>

#include "runtime/device/reaper.h"
#include "runtime/health/status_page.h"

struct tutti_finished_count {
    struct tutti_deferred count;
    const tutti_comm *comm;
    atomic_bool counts; /* while the chore is with the reaper */
    bool has_copy_queued;
    uint64_t request;
};

void tutti_finished_count_open(struct tutti_finished_count *finished_count, const tutti_comm *comm);

/* On the control thread. A kernel that waits has said itself how far it has come. */
void tutti_finished_count_answer(struct tutti_finished_count *finished_count,
                                 struct tutti_status_page *page, bool kernel_waits);
