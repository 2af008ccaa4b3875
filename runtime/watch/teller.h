/* Tells a logbook's readers how many collectives have finished. Only the GPU knows that, so it is
 * fetched when one asks. It starts zeroed. */
#pragma once

#include <stdatomic.h>

#include "runtime/reaper.h"
#include "runtime/watch/logbook.h"

struct tutti_teller {
    struct tutti_chore count;
    const tutti_comm *comm;
    atomic_bool counts; /* while the chore is with the reaper */
    bool has_copy_queued;
    uint64_t request;
};

void tutti_teller_open(struct tutti_teller *teller, const tutti_comm *comm);

/* On the control thread. A kernel that waits has said itself how far it has come. */
void tutti_teller_answer(struct tutti_teller *teller, struct tutti_logbook *logbook,
                         bool kernel_waits);
