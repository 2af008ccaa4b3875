/* Turns a put into a copy, and a signal or a wait into a kernel of one warp. */
#include "runtime/launch/one_sided.h"

#include "runtime/device/copy_engine.h"
#include "runtime/domain/windows.h"
#include "runtime/launch/arguments.h"

tutti_status tutti_one_sided_check(const struct tutti_launcher *launcher,
                                   const struct tutti_request *request, struct tutti_error *error)
{
    char *target;
    TUTTI_TRY(tutti_check_one_node(launcher->members->map.nodes, error));
    TUTTI_TRY(tutti_check_range("signal", request->signal, 0, TUTTI_SIGNALS - 1, error));
    TUTTI_TRY(tutti_check_range("mover", (int)request->mover, 0, TUTTI_BY_KERNEL, error));
    return request->kind == TUTTI_PUT
               ? tutti_windows_find_target(launcher->domain, request, &target, error)
               : TUTTI_OK;
}

static tutti_status copy(const struct tutti_device *device, const struct tutti_launch *launch,
                         struct tutti_error *error)
{
    const struct tutti_copy_sum *copy_sum = launch->argument;
    return tutti_engine_copy(device, copy_sum->target, copy_sum->sources[0], copy_sum->bytes,
                             launch->stream, error);
}

/* The window is looked up again, since it may have gone while the group was open. */
static tutti_status launch_put(struct tutti_launcher *launcher, const struct tutti_request *request,
                               tutti_stream stream, struct tutti_error *error)
{
    struct tutti_copy_sum copy_sum = {
        .sources = {request->input.start}, .bytes = request->input.bytes, .count = 1};
    struct tutti_launch launch = {
        .kernel = TUTTI_COPY_SUM_KERNEL,
        .argument = &copy_sum,
        .blocks = tutti_plan_p2p_blocks(&launcher->planner, tutti_message_chunks(copy_sum.bytes)),
        .threads = TUTTI_BULK_THREADS,
        .stream = stream,
        .instead = request->mover == TUTTI_BY_COPY_ENGINE ? copy : NULL,
    };
    TUTTI_TRY(tutti_windows_find_target(launcher->domain, request, &copy_sum.target, error));
    if (copy_sum.bytes == 0) {
        return TUTTI_OK;
    }
    tutti_queue_add_use(&launcher->queue, (struct tutti_usage *)&request->window->resource.usage);
    return tutti_queue_launch(&launcher->queue, &launch, error);
}

tutti_status tutti_one_sided_launch(struct tutti_launcher *launcher,
                                    const struct tutti_request *request, tutti_stream stream,
                                    struct tutti_error *error)
{
    struct tutti_signalling signalling = {.peer = (uint32_t)request->peer,
                                          .signal = (uint32_t)request->signal,
                                          .count = (uint32_t)request->count,
                                          .sends = request->kind == TUTTI_SIGNAL};
    struct tutti_launch launch = {.kernel = TUTTI_SIGNAL_KERNEL,
                                  .argument = &signalling,
                                  .blocks = 1,
                                  .threads = TUTTI_WARP_THREADS,
                                  .stream = stream};
    return request->kind == TUTTI_PUT ? launch_put(launcher, request, stream, error)
                                      : tutti_queue_launch(&launcher->queue, &launch, error);
}
