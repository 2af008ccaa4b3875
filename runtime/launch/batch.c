#include "runtime/launch/batch.h"

#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "kernels/abi/route.h"
#include "runtime/comm/comm.h"
#include "runtime/launch/list.h"
#include "runtime/launch/one_sided.h"
#include "runtime/launch/streams.h"
#include "runtime/plan/hierarchy.h"

enum {
    TCP_BUFFERED_BYTES = 1 << 20 /* half of what a connection asks Linux to make room for */
};

/* The first request of that kind with this rank as its peer, from `request` on. */
static const struct tutti_request *
find_own(struct tutti_batch batch, const struct tutti_request *request, enum tutti_kind kind)
{
    while (request != NULL && (request->kind != kind || request->peer != batch.comm->rank)) {
        request = tutti_batch_next(batch, request);
    }
    return request;
}

static tutti_status check_own_messages(struct tutti_batch batch, struct tutti_error *error)
{
    const struct tutti_request *send = find_own(batch, batch.requests, TUTTI_SEND);
    const struct tutti_request *receive = find_own(batch, batch.requests, TUTTI_RECEIVE);
    while (send != NULL && receive != NULL) {
        if (send->input.bytes != receive->output.bytes) {
            return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                              "rank %d sends %" PRIu64 " bytes to itself, but receives %" PRIu64,
                              batch.comm->rank, send->input.bytes, receive->output.bytes);
        }
        send = find_own(batch, tutti_batch_next(batch, send), TUTTI_SEND);
        receive = find_own(batch, tutti_batch_next(batch, receive), TUTTI_RECEIVE);
    }
    if (send != NULL || receive != NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "rank %d %s itself, and its group has no call to match that",
                          batch.comm->rank, send != NULL ? "sends to" : "receives from");
    }
    return TUTTI_OK;
}

tutti_status tutti_batch_check(struct tutti_batch batch, struct tutti_error *error)
{
    TUTTI_TRY(tutti_comm_check(batch.comm, error));
    if (tutti_device_is_gpu(batch.comm->device)) {
        TUTTI_TRY(tutti_streams_check(batch, error));
    }
    return check_own_messages(batch, error);
}

static tutti_status launch_one(tutti_comm *comm, const struct tutti_request *request,
                               struct tutti_error *error)
{
    struct tutti_work work = tutti_windows_plan(&comm->windows, &comm->planner, request);
    struct tutti_launch launch = {
        .kernel = work.is_packet ? TUTTI_PACKET_KERNEL : TUTTI_BULK_KERNEL,
        .argument = &work,
        .blocks = work.blocks,
        .threads = work.is_packet ? tutti_plan_packet_threads(&work) : TUTTI_BULK_THREADS,
        .stream = request->stream,
    };
    return tutti_queue_launch(&comm->queue, &launch, error);
}

/* The kernel for notes has a block for each, and wants the sends first. */
static void put_sends_first(struct tutti_list *list)
{
    struct tutti_flow *flows = (struct tutti_flow *)list->inline_items;
    struct tutti_message *messages = (struct tutti_message *)(flows + list->flows);
    uint32_t sends = 0;
    for (uint32_t index = 0; index < list->flows; index++) {
        struct tutti_flow flow = flows[index];
        struct tutti_message message = messages[index];
        if (flow.is_send) {
            flows[index] = flows[sends];
            messages[index] = messages[sends];
            flows[sends] = flow;
            messages[sends++] = message;
        }
    }
}

/* Notes save the time that a GPU takes to start the general kernel. The host has none to save. */
static void choose_kernel(const tutti_comm *comm, struct tutti_listing *listing,
                          struct tutti_launch *launch)
{
    struct tutti_list *list = &listing->list;
    uint32_t threads =
        tutti_plan_small_p2p_threads(&comm->planner, list->messages, listing->largest_message);
    if (comm->network.bridge != NULL) {
        launch->kernel = TUTTI_MULTINODE_KERNEL;
    } else if (tutti_device_is_gpu(comm->device) && list->works == 0 && list->items == NULL &&
               list->messages == list->flows && threads > 0) {
        put_sends_first(list);
        launch->kernel = TUTTI_SMALL_P2P_KERNEL;
        launch->blocks = list->flows;
        launch->threads = threads;
    }
}

static tutti_status launch_list(struct tutti_batch batch, tutti_stream stream,
                                struct tutti_error *error)
{
    tutti_comm *comm = batch.comm;
    struct tutti_bridge *bridge = comm->network.bridge;
    struct tutti_listing listing = {.blocks = 1};
    TUTTI_TRY(tutti_list_write(batch, &listing, error));
    struct tutti_launch launch = {TUTTI_LIST_KERNEL, &listing.list, listing.blocks,
                                  TUTTI_BULK_THREADS, .stream = stream};
    size_t bytes = comm->items.count * sizeof *comm->items.at;
    void *items = listing.list.inline_items;
    if (bytes > sizeof listing.list.inline_items) {
        TUTTI_TRY(tutti_queue_borrow(&comm->queue, bytes, &launch.items, error));
        items = launch.items->memory;
        listing.list.items = items;
    }
    memcpy(items, comm->items.at, bytes);
    choose_kernel(comm, &listing, &launch);
    /* A launch may block until its kernel has ended, so the couriers are told first. */
    if (bridge != NULL) {
        tutti_bridge_expect(bridge, listing.net_ops);
    }
    tutti_status status = tutti_queue_launch(&comm->queue, &launch, error);
    if (bridge != NULL && comm->queue.graphs > 0) {
        tutti_bridge_set_graphs(bridge, true);
    }
    return status;
}

/* How many chunks can be sent to that rank before it receives any. */
static uint64_t buffered_chunks(const tutti_comm *comm, int peer)
{
    const struct tutti_network *network = &comm->network;
    if (network->map.locations[peer].node != network->map.locations[comm->rank].node) {
        return network->nic.context == NULL ? TCP_BUFFERED_BYTES / TUTTI_SLOT_BYTES : 0;
    }
    return peer != comm->rank ? comm->heaps.dev_comm.ring_slots : 0;
}

static int compare_turns(const void *left, const void *right)
{
    const struct tutti_request *a = left;
    const struct tutti_request *b = right;
    return a->goes_first != b->goes_first ? b->goes_first - a->goes_first
                                          : TUTTI_COMPARE(a->position, b->position);
}

/* Whether a collective of the batch writes to that buffer. */
static bool holds_result(struct tutti_batch batch, struct tutti_buffer buffer)
{
    TUTTI_FOR_REQUESTS(request, batch) {
        struct tutti_buffer output = request->output;
        if (tutti_is_collective(request->kind) && output.bytes > 0 &&
            output.start < buffer.start + buffer.bytes &&
            buffer.start < output.start + output.bytes) {
            return true;
        }
    }
    return false;
}

/* A list runs its collectives and then its messages, but a peer may receive before it joins the
 * collective. So the sends that need not wait for their receives move to the front of the batch, to
 * be launched first, unless they carry a collective's result. Gives their number. */
static tutti_status advance_small_sends(struct tutti_batch batch, size_t *count,
                                        struct tutti_error *error)
{
    struct tutti_words *chunks = &batch.comm->flows; /* to each rank so far */
    bool has_collective = false;
    bool has_send = false;
    TUTTI_FOR_REQUESTS(request, batch) {
        has_collective |= tutti_is_collective(request->kind);
        has_send |= request->kind == TUTTI_SEND;
    }
    if (!has_collective || !has_send) {
        return TUTTI_OK;
    }
    tutti_words_clear(chunks);
    tutti_words_add(chunks, NULL, (size_t)batch.comm->ranks * sizeof *chunks->at);
    if (chunks->lacks_memory) {
        return TUTTI_FAIL_MEMORY(error);
    }
    for (struct tutti_request *send = batch.requests; send < batch.requests + batch.count; send++) {
        if (send->kind == TUTTI_SEND) {
            uint64_t room = buffered_chunks(batch.comm, send->peer);
            uint64_t *used = &chunks->at[send->peer];
            *used += tutti_message_chunks(send->input.bytes);
            send->goes_first = *used <= room && !holds_result(batch, send->input);
            *used += send->goes_first ? 0 : room; /* later sends must not overtake this one */
            *count += send->goes_first;
        }
    }
    qsort(batch.requests, batch.count, sizeof *batch.requests, compare_turns);
    return TUTTI_OK;
}

/* No wait can hold up a signal of its own group. The first `early` requests are small sends. */
static tutti_status launch_several(struct tutti_batch batch, size_t early,
                                   struct tutti_error *error)
{
    tutti_stream stream = batch.requests->stream;
    struct tutti_batch sends = {batch.comm, batch.requests, early};
    struct tutti_batch rest = {batch.comm, batch.requests + early, batch.count - early};
    bool has_list = false;
    TUTTI_FOR_REQUESTS(request, batch) {
        has_list |= !tutti_is_one_sided(request->kind);
        if (request->kind == TUTTI_PUT || request->kind == TUTTI_SIGNAL) {
            TUTTI_TRY(tutti_one_sided_launch(request, stream, error));
        }
    }
    if (early > 0) {
        TUTTI_TRY(launch_list(sends, stream, error));
    }
    if (has_list) {
        TUTTI_TRY(launch_list(rest, stream, error));
    }
    TUTTI_FOR_REQUESTS(request, batch) {
        if (request->kind == TUTTI_WAIT_SIGNAL) {
            TUTTI_TRY(tutti_one_sided_launch(request, stream, error));
        }
    }
    return TUTTI_OK;
}

static tutti_status launch(struct tutti_batch batch, bool single, struct tutti_error *error)
{
    bool has_streams = tutti_device_is_gpu(batch.comm->device);
    TUTTI_TRY(tutti_batch_check(batch, error));
    TUTTI_FOR_REQUESTS(request, batch) {
        tutti_watchdog_log(&batch.comm->watchdog, request);
    }
    size_t early = 0;
    TUTTI_TRY(advance_small_sends(batch, &early, error));
    if (has_streams) {
        TUTTI_TRY(tutti_streams_join(batch, true, error));
    }
    TUTTI_TRY(single && tutti_is_collective(batch.requests->kind) &&
                      !tutti_comm_spans_nodes(batch.comm)
                  ? launch_one(batch.comm, batch.requests, error)
                  : launch_several(batch, early, error));
    if (has_streams) {
        return tutti_streams_join(batch, false, error);
    }
    /* On the host the work has been done by now, so its failure is this call's. */
    return batch.comm->heaps.dev_comm.host_flags->cause != TUTTI_HEALTHY
               ? tutti_comm_check(batch.comm, error)
               : TUTTI_OK;
}

tutti_status tutti_batch_launch(struct tutti_batch batch, struct tutti_error *error)
{
    tutti_comm *comm = batch.comm;
    bool single = tutti_batch_next(batch, batch.requests) == NULL;
    nvtxRangePushA(single ? tutti_shapes[batch.requests->kind].range : "tutti_group");
    struct tutti_context_scope scope = tutti_device_enter(comm->device);
    pthread_mutex_lock(&comm->queue.lock);
    tutti_status status = launch(batch, single, error);
    pthread_mutex_unlock(&comm->queue.lock);
    tutti_device_leave(scope);
    nvtxRangePop();
    return status;
}

/* Collectives run one after another, and then all messages at once. */
double tutti_batch_microseconds(struct tutti_batch batch)
{
    double collectives = 0;
    double sends = 0;
    double receives = 0;
    TUTTI_FOR_REQUESTS(request, batch) {
        double *sum = request->kind == TUTTI_SEND      ? &sends
                      : request->kind == TUTTI_RECEIVE ? &receives
                                                       : &collectives;
        *sum += tutti_plan_microseconds(&batch.comm->planner, request) +
                tutti_hierarchy_microseconds(&batch.comm->network.map, batch.comm->rank, request);
    }
    return collectives + (sends > receives ? sends : receives);
}
