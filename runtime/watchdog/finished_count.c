#include "runtime/watchdog/finished_count.h"

#include "base/system.h"
#include "runtime/comm/comm.h"

/* A chore, since the control thread makes no driver call. The copy is never waited for: with one
 * hardware queue it may lie behind a kernel that hangs. */
static enum tutti_deferred_state count_finished(struct tutti_deferred *deferred)
{
    struct tutti_finished_count *finished_count = (struct tutti_finished_count *)deferred;
    const struct tutti_dev_comm *dev_comm = &finished_count->comm->heaps.dev_comm;
    const struct tutti_device *device = finished_count->comm->device;
    struct tutti_context_scope scope = tutti_device_enter_relaxed(device);
    if (!finished_count->has_copy_queued) {
        tutti_cuda.cuMemcpyAsync((CUdeviceptr)&dev_comm->host_flags->finished,
                                 (CUdeviceptr)&dev_comm->state->counters[0].sequence,
                                 sizeof(uint64_t), device->stream);
    }
    finished_count->has_copy_queued =
        tutti_cuda.cuStreamQuery(device->stream) == CUDA_ERROR_NOT_READY;
    tutti_device_leave(scope);
    if (finished_count->has_copy_queued) {
        return TUTTI_DEFERRED_AWAITS_KERNELS;
    }
    finished_count->counts = false;
    return TUTTI_DEFERRED_DONE;
}

void tutti_finished_count_open(struct tutti_finished_count *finished_count, const tutti_comm *comm)
{
    tutti_reaper_prepare();
    finished_count->count.attempt = count_finished;
    finished_count->comm = comm;
}

void tutti_finished_count_answer(struct tutti_finished_count *finished_count,
                                 struct tutti_status_page *page, bool kernel_waits)
{
    const tutti_comm *comm = finished_count->comm;
    const struct tutti_dev_comm *dev_comm = &comm->heaps.dev_comm;
    uint64_t asked = tutti_peek(&page->asked);
    const uint64_t *counter = NULL;
    if (finished_count->counts) {
        return;
    }
    if (!tutti_device_is_gpu(comm->device)) {
        counter = &dev_comm->state->counters[0].sequence;
    } else if (kernel_waits) {
        counter = &dev_comm->host_flags->stall.sequence;
    } else if (finished_count->request != page->answered) {
        counter = &dev_comm->host_flags->finished;
        asked = finished_count->request;
    } else if (asked != page->answered) {
        finished_count->request = asked;
        finished_count->counts = true;
        tutti_reaper_post(&finished_count->count);
    }
    if (counter != NULL) {
        page->finished = tutti_peek(counter) - comm->first_sequence;
        page->answered = finished_count->request = asked;
    }
}
