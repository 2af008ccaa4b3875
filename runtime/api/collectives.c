/* The API's collectives, and its calls between two ranks. Each is checked here and then handed to
 * the group. */
#include "runtime/api/call.h"
#include "runtime/api/group.h"
#include "runtime/launch/one_sided.h"

static tutti_status check_and_add(struct tutti_request *request, struct tutti_error *error)
{
    struct tutti_launcher *launcher = &request->comm->launcher;
    const struct tutti_members *members = launcher->members;
    TUTTI_TRY(tutti_resolve_request(launcher->queue.device, members->rank, members->ranks, request,
                                    error));
    if (tutti_shapes[request->kind].reduces) {
        TUTTI_TRY(tutti_ops_resolve(&launcher->ops, request, error));
    }
    if (tutti_is_one_sided(request->kind)) {
        TUTTI_TRY(tutti_one_sided_check(launcher, request, error));
    }
    return tutti_group_add_request(request, error);
}

static tutti_status submit_request(struct tutti_request *request)
{
    struct tutti_error error;
    tutti_status status = TUTTI_ENTERED(request->comm, &error, check_and_add(request, &error));
    if (status != TUTTI_OK) {
        tutti_error_explain(&error, "%s", tutti_shapes[request->kind].name);
    }
    return tutti_group_report(status, &error);
}

static tutti_status submit(enum tutti_kind kind, tutti_comm *comm, const void *input, void *output,
                           size_t count, tutti_type type, tutti_op op, int root,
                           tutti_stream stream)
{
    return submit_request(&(struct tutti_request){.comm = comm,
                                                  .stream = stream,
                                                  .kind = kind,
                                                  .input.start = (char *)input,
                                                  .output.start = output,
                                                  .count = count,
                                                  .type = type,
                                                  .op = op,
                                                  .root = root});
}

tutti_status tutti_all_reduce(tutti_comm *comm, const void *input, void *output, size_t count,
                              tutti_type type, tutti_op op, tutti_stream stream)
{
    return submit(TUTTI_ALL_REDUCE, comm, input, output, count, type, op, 0, stream);
}

tutti_status tutti_reduce(tutti_comm *comm, const void *input, void *output, size_t count,
                          tutti_type type, tutti_op op, int root, tutti_stream stream)
{
    return submit(TUTTI_REDUCE, comm, input, output, count, type, op, root, stream);
}

tutti_status tutti_broadcast(tutti_comm *comm, const void *input, void *output, size_t count,
                             tutti_type type, int root, tutti_stream stream)
{
    return submit(TUTTI_BROADCAST, comm, input, output, count, type, TUTTI_NO_OP, root, stream);
}

tutti_status tutti_all_gather(tutti_comm *comm, const void *input, void *output, size_t count,
                              tutti_type type, tutti_stream stream)
{
    return submit(TUTTI_ALL_GATHER, comm, input, output, count, type, TUTTI_NO_OP, 0, stream);
}

tutti_status tutti_gather(tutti_comm *comm, const void *input, void *output, size_t count,
                          tutti_type type, int root, tutti_stream stream)
{
    return submit(TUTTI_GATHER, comm, input, output, count, type, TUTTI_NO_OP, root, stream);
}

tutti_status tutti_reduce_scatter(tutti_comm *comm, const void *input, void *output, size_t count,
                                  tutti_type type, tutti_op op, tutti_stream stream)
{
    return submit(TUTTI_REDUCE_SCATTER, comm, input, output, count, type, op, 0, stream);
}

tutti_status tutti_scatter(tutti_comm *comm, const void *input, void *output, size_t count,
                           tutti_type type, int root, tutti_stream stream)
{
    return submit(TUTTI_SCATTER, comm, input, output, count, type, TUTTI_NO_OP, root, stream);
}

tutti_status tutti_all_to_all(tutti_comm *comm, const void *input, void *output, size_t count,
                              tutti_type type, tutti_stream stream)
{
    return submit(TUTTI_ALL_TO_ALL, comm, input, output, count, type, TUTTI_NO_OP, 0, stream);
}

tutti_status tutti_barrier(tutti_comm *comm, tutti_stream stream)
{
    return submit(TUTTI_BARRIER, comm, NULL, NULL, 0, TUTTI_UINT8, TUTTI_NO_OP, 0, stream);
}

tutti_status tutti_send(tutti_comm *comm, const void *input, size_t count, tutti_type type,
                        int peer, tutti_stream stream)
{
    return submit(TUTTI_SEND, comm, input, NULL, count, type, TUTTI_NO_OP, peer, stream);
}

tutti_status tutti_receive(tutti_comm *comm, void *output, size_t count, tutti_type type, int peer,
                           tutti_stream stream)
{
    return submit(TUTTI_RECEIVE, comm, NULL, output, count, type, TUTTI_NO_OP, peer, stream);
}

tutti_status tutti_put(tutti_comm *comm, const void *input, size_t count, tutti_type type, int peer,
                       const tutti_window *window, size_t offset, tutti_mover mover,
                       tutti_stream stream)
{
    return submit_request(&(struct tutti_request){.comm = comm,
                                                  .stream = stream,
                                                  .kind = TUTTI_PUT,
                                                  .input.start = (char *)input,
                                                  .count = count,
                                                  .type = type,
                                                  .peer = peer,
                                                  .window = window,
                                                  .offset = offset,
                                                  .mover = mover});
}

tutti_status tutti_signal(tutti_comm *comm, int peer, int signal, tutti_stream stream)
{
    return submit_request(&(struct tutti_request){.comm = comm,
                                                  .stream = stream,
                                                  .kind = TUTTI_SIGNAL,
                                                  .count = 1,
                                                  .peer = peer,
                                                  .signal = signal});
}

tutti_status tutti_wait_signal(tutti_comm *comm, int peer, int signal, int count,
                               tutti_stream stream)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_group_report(
        tutti_check_range("wait_signal: count", count, 0, INT32_MAX, &error), &error));
    return submit_request(&(struct tutti_request){.comm = comm,
                                                  .stream = stream,
                                                  .kind = TUTTI_WAIT_SIGNAL,
                                                  .count = (uint64_t)count,
                                                  .peer = peer,
                                                  .signal = signal});
}
