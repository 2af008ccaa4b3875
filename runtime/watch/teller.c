#include "runtime/watch/teller.h"

#include "base/system.h"
#include "runtime/comm.h"

/* A chore, since the control thread makes no driver call. The copy is never waited for: with one
 * hardware queue it may lie behind a kernel that hangs. */
static enum tutti_chore_state count_finished(struct tutti_chore *chore)
{
    struct tutti_teller *teller = (struct tutti_teller *)chore;
    const struct tutti_world *world = &teller->comm->heaps.world;
    const struct tutti_device *device = teller->comm->device;
    struct tutti_visit visit = tutti_device_enter_relaxed(device);
    if (!teller->has_copy_queued) {
        tutti_cuda.cuMemcpyAsync((CUdeviceptr)&world->mailbox->finished,
                                 (CUdeviceptr)&world->state->counters[0].sequence, sizeof(uint64_t),
                                 device->stream);
    }
    teller->has_copy_queued = tutti_cuda.cuStreamQuery(device->stream) == CUDA_ERROR_NOT_READY;
    tutti_device_leave(visit);
    if (teller->has_copy_queued) {
        return TUTTI_CHORE_AWAITS_KERNELS;
    }
    teller->counts = false;
    return TUTTI_CHORE_DONE;
}

void tutti_teller_open(struct tutti_teller *teller, const tutti_comm *comm)
{
    tutti_reaper_prepare();
    teller->count.attempt = count_finished;
    teller->comm = comm;
}

void tutti_teller_answer(struct tutti_teller *teller, struct tutti_logbook *logbook,
                         bool kernel_waits)
{
    const tutti_comm *comm = teller->comm;
    const struct tutti_world *world = &comm->heaps.world;
    uint64_t asked = tutti_peek(&logbook->asked);
    const uint64_t *counter = NULL;
    if (teller->counts) {
        return;
    }
    if (!tutti_device_is_gpu(comm->device)) {
        counter = &world->state->counters[0].sequence;
    } else if (kernel_waits) {
        counter = &world->mailbox->stall.sequence;
    } else if (teller->request != logbook->answered) {
        counter = &world->mailbox->finished;
        asked = teller->request;
    } else if (asked != logbook->answered) {
        teller->request = asked;
        teller->counts = true;
        tutti_reaper_post(&teller->count);
    }
    if (counter != NULL) {
        logbook->finished = tutti_peek(counter) - comm->first_sequence;
        logbook->answered = teller->request = asked;
    }
}
