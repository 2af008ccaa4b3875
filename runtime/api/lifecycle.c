/* The API's questions about a communicator, and its ways of bringing one to rest. */
#include "base/system.h"
#include "runtime/comm/comm.h"

static tutti_status drain(tutti_comm *comm)
{
    double start = tutti_seconds();
    if (comm->config.nonblocking) {
        comm->draining = !tutti_queue_is_idle(&comm->queue, false);
        return comm->draining ? TUTTI_IN_PROGRESS : TUTTI_OK;
    }
    while (!tutti_queue_is_idle(&comm->queue, false)) {
        tutti_queue_nap(tutti_seconds() - start);
    }
    return TUTTI_OK;
}

tutti_status tutti_comm_finalize(tutti_comm *comm)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_comm_enter(comm, &error), &error));
    tutti_status status = drain(comm);
    if (status == TUTTI_OK) {
        status = tutti_comm_check(comm, &error);
    }
    tutti_comm_release(comm);
    return tutti_report(status, &error);
}

tutti_status tutti_comm_revoke(tutti_comm *comm)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_comm_enter(comm, &error), &error));
    tutti_comm_stop(comm);
    tutti_status status = drain(comm);
    tutti_comm_release(comm);
    return status;
}

static tutti_status status_of(tutti_comm *comm, struct tutti_error *error)
{
    if (comm->phase == TUTTI_BROKEN) {
        *error = comm->failure;
        return error->status;
    }
    if (comm->busy > 0 || comm->phase != TUTTI_READY) {
        return TUTTI_IN_PROGRESS;
    }
    if (comm->draining && !tutti_queue_is_idle(&comm->queue, false)) {
        return TUTTI_IN_PROGRESS;
    }
    comm->draining = false;
    /* What a revoke has cut short is no news to the caller. */
    return comm->stopped && !comm->aborted ? TUTTI_OK : tutti_comm_check(comm, error);
}

tutti_status tutti_comm_status(tutti_comm *comm)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_comm_hold(comm, &error), &error));
    tutti_status status = status_of(comm, &error);
    tutti_comm_release(comm);
    return tutti_report(status, &error);
}

static tutti_status property_of(tutti_comm *comm, tutti_property property, int64_t *value,
                                struct tutti_error *error)
{
    const struct tutti_heaps *heaps = &comm->heaps;
    bool on_host = tutti_heaps_are_on_host(heaps);
    size_t state = tutti_device_is_gpu(comm->device) ? heaps->state->bytes : 0;
    const struct tutti_network *network = &comm->network;
    int64_t sent = network->bridge != NULL ? tutti_bridge_bytes_sent(network->bridge) : 0;
    size_t depot = network->depot.is_on_gpu ? network->depot.block->bytes : 0;
    const int64_t values[] = {
        [TUTTI_RANK] = comm->rank,
        [TUTTI_RANKS] = comm->ranks,
        [TUTTI_DEVICE] = comm->device->ordinal,
        [TUTTI_MAX_BLOCKS] = comm->planner.max_blocks,
        [TUTTI_MULTICAST] = heaps->dev_comm.multicast != NULL,
        [TUTTI_HOST_HEAP] = on_host,
        [TUTTI_GPU_BYTES] = (int64_t)(state + depot + (on_host ? 0 : heaps->symmetric.own.bytes) +
                                      tutti_overlaps_gpu_bytes(&comm->overlaps)),
        [TUTTI_HASH] = (int64_t)comm->identity.name,
        [TUTTI_NODES] = network->map.nodes,
        [TUTTI_NODE] = network->map.locations[comm->rank].node,
        [TUTTI_CONNECTIONS] =
            network->bridge != NULL ? tutti_bridge_connections(network->bridge) : 0,
        [TUTTI_TCP_BYTES] = network->nic.context == NULL ? sent : 0,
        [TUTTI_RDMA_BYTES] = network->nic.context != NULL ? sent : 0,
    };
    if ((size_t)property >= TUTTI_COUNT(values)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "property is %d, expected 0 to %zu",
                          (int)property, TUTTI_COUNT(values) - 1);
    }
    *value = values[property];
    return TUTTI_OK;
}

tutti_status tutti_comm_get(tutti_comm *comm, tutti_property property, int64_t *value)
{
    struct tutti_error error;
    if (value == NULL) {
        return tutti_refuse(TUTTI_ERROR_ARGUMENT, "value is NULL, expected a place for the answer");
    }
    TUTTI_TRY(tutti_report(tutti_comm_enter(comm, &error), &error));
    tutti_status status = property_of(comm, property, value, &error);
    tutti_comm_release(comm);
    return tutti_report(status, &error);
}

tutti_status tutti_comm_tally(tutti_comm *comm, tutti_protocol protocol, uint64_t *calls)
{
    struct tutti_error error;
    if ((size_t)protocol >= TUTTI_PROTOCOLS || calls == NULL) {
        return tutti_refuse(TUTTI_ERROR_ARGUMENT,
                            "protocol is %d and calls is %p, expected 0 to %d and a place for the "
                            "answer",
                            (int)protocol, (void *)calls, TUTTI_PROTOCOLS - 1);
    }
    TUTTI_TRY(tutti_report(tutti_comm_enter(comm, &error), &error));
    struct tutti_context_scope scope = tutti_device_enter_relaxed(comm->device);
    tutti_status status = tutti_device_copy(
        comm->device, calls, &comm->heaps.dev_comm.state->tally[protocol], sizeof *calls, &error);
    tutti_device_leave(scope);
    tutti_comm_release(comm);
    return tutti_report(status, &error);
}
