#include "runtime/launch/one_sided.h"

#include "runtime/comm/comm.h"
#include "runtime/device/copy_engine.h"
#include "runtime/launch/arguments.h"

static tutti_status find_target(const struct tutti_request *request, char **target,
                                struct tutti_error *error)
{
    tutti_comm *comm = request->comm;
    return tutti_windows_aim(&comm->windows, request, request->peer == comm->rank, target, error);
}

tutti_status tutti_one_sided_check(const struct tutti_request *request, struct tutti_error *error)
{
    char *target;
    TUTTI_TRY(tutti_check_one_node(request->comm->network.map.nodes, error));
    TUTTI_TRY(tutti_check_range("signal", request->signal, 0, TUTTI_SIGNALS - 1, error));
    TUTTI_TRY(tutti_check_range("mover", (int)request->mover, 0, TUTTI_BY_KERNEL, error));
    return request->kind == TUTTI_PUT ? find_target(request, &target, error) : TUTTI_OK;
}

static tutti_status copy(const struct tutti_device *device, const struct tutti_launch *launch,
                         struct tutti_error *error)
{
    const struct tutti_copy_sum *copy_sum = launch->argument;
    return tutti_engine_copy(device, copy_sum->target, copy_sum->sources[0], copy_sum->bytes,
                             launch->stream, error);
}

/* The window is looked up again, since it may have gone while the group was open. */
static tutti_status launch_put(const struct tutti_request *request, tutti_stream stream,
                               struct tutti_error *error)
{
    tutti_comm *comm = request->comm;
    struct tutti_copy_sum copy_sum = {
        {request->input.start}, .bytes = request->input.bytes, .count = 1};
    struct tutti_launch launch = {
        TUTTI_COPY_SUM_KERNEL,
        &copy_sum,
        tutti_plan_p2p_blocks(&comm->planner, tutti_message_chunks(copy_sum.bytes)),
        TUTTI_BULK_THREADS,
        stream,
        .instead = request->mover == TUTTI_BY_COPY_ENGINE ? copy : NULL};
    TUTTI_TRY(find_target(request, &copy_sum.target, error));
    if (copy_sum.bytes == 0) {
        return TUTTI_OK;
    }
    tutti_queue_note_use(&comm->queue, (struct tutti_usage *)&request->window->usage);
    return tutti_queue_launch(&comm->queue, &launch, error);
}

tutti_status tutti_one_sided_launch(const struct tutti_request *request, tutti_stream stream,
                                    struct tutti_error *error)
{
    struct tutti_signalling what = {(uint32_t)request->peer, (uint32_t)request->signal,
                                    (uint32_t)request->count, request->kind == TUTTI_SIGNAL};
    struct tutti_launch launch = {TUTTI_SIGNAL_KERNEL, &what, 1, TUTTI_WARP_THREADS,
                                  .stream = stream};
    return request->kind == TUTTI_PUT ? launch_put(request, stream, error)
                                      : tutti_queue_launch(&request->comm->queue, &launch, error);
}
