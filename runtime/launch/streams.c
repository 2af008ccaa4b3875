/* Makes a batch's one kernel behave as if it were on each call's stream. */
#include "runtime/launch/streams.h"

#include "runtime/device/copy_engine.h"

/* Gives 0 for a stream that is not being captured. */
static tutti_status identify_capture(const struct tutti_device *device, CUstream stream,
                                     cuuint64_t *id, struct tutti_error *error)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    struct tutti_context_scope scope = tutti_device_enter(device);
    tutti_status outcome =
        TUTTI_CUDA(error, cuStreamGetCaptureInfo, stream, &status, id, NULL, NULL, NULL, NULL);
    tutti_device_leave(&scope);
    *id = status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? *id + 1 : 0;
    return outcome;
}

tutti_status tutti_streams_check(struct tutti_batch batch, struct tutti_error *error)
{
    CUstream previous = batch.requests->stream;
    cuuint64_t ids[2] = {0, 0};
    TUTTI_FOR_REQUESTS(request, batch) {
        if (request->stream != previous) {
            TUTTI_TRY(identify_capture(batch.launcher->queue.device, previous, &ids[0], error));
            TUTTI_TRY(
                identify_capture(batch.launcher->queue.device, request->stream, &ids[1], error));
            previous = request->stream;
        }
        if (ids[0] != ids[1]) {
            return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                              "the streams of a group must, for each communicator, all be in one "
                              "graph capture or in none");
        }
    }
    return TUTTI_OK;
}

tutti_status tutti_streams_join(struct tutti_batch batch, bool before, struct tutti_error *error)
{
    struct tutti_queue *queue = &batch.launcher->queue;
    CUstream first = batch.requests->stream;
    CUstream previous = first;
    TUTTI_FOR_REQUESTS(request, batch) {
        CUstream other = request->stream;
        if (other != first && other != previous) {
            TUTTI_TRY(tutti_engine_join(queue->device, before ? first : other,
                                        before ? other : first, queue->join_event, error));
            previous = other;
        }
        if (before && request->launch_event != NULL) {
            TUTTI_TRY_CUDA(error, cuEventRecord, request->launch_event, first);
        }
    }
    return TUTTI_OK;
}
