#include "runtime/batch.h"

#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <string.h>

#include "runtime/comm.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_REQUESTS(request, batch)                                              \
    for (const struct tutti_request *request = (batch).requests; request != NULL; \
         request = next_request(batch, request))
// NOLINTEND(bugprone-macro-parentheses)

static const struct tutti_request *next_request(struct tutti_batch batch,
                                                const struct tutti_request *request)
{
    while (++request < batch.requests + batch.count) {
        if (request->comm == batch.comm) {
            return request;
        }
    }
    return NULL;
}

/* The first request of that kind with this rank as its peer, from `request` on. */
static const struct tutti_request *
find_own(struct tutti_batch batch, const struct tutti_request *request, enum tutti_kind kind)
{
    while (request != NULL && (request->kind != kind || request->root != batch.comm->rank)) {
        request = next_request(batch, request);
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
        send = find_own(batch, next_request(batch, send), TUTTI_SEND);
        receive = find_own(batch, next_request(batch, receive), TUTTI_RECEIVE);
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
    return check_own_messages(batch, error);
}

static struct tutti_work plan(tutti_comm *comm, const struct tutti_request *request)
{
    struct tutti_work work = tutti_plan(&comm->planner, request);
    if (work.offers_direct) {
        tutti_windows_view(&comm->windows, request, &work);
    }
    return work;
}

static tutti_status launch_one(tutti_comm *comm, const struct tutti_request *request,
                               struct tutti_error *error)
{
    struct tutti_work work = plan(comm, request);
    struct tutti_launch launch = {
        .kernel = work.is_packet ? TUTTI_PACKET_KERNEL : TUTTI_BULK_KERNEL,
        .argument = &work,
        .blocks = work.blocks,
        .threads = work.is_packet ? tutti_plan_packet_threads(&work) : TUTTI_BULK_THREADS,
        .stream = request->stream,
    };
    return tutti_queue_launch(&comm->queue, &launch, error);
}

/* Flows by peer and direction. A rank's messages to itself count as sends only. */
struct flow_table {
    struct tutti_flow at[TUTTI_MAX_RANKS][2];
};

static void count_items(struct tutti_batch batch, struct tutti_list *list, struct flow_table *table)
{
    FOR_REQUESTS(request, batch) {
        bool sends = request->kind == TUTTI_SEND;
        struct tutti_flow *flow = &table->at[request->root][sends];
        if (!tutti_is_message(request->kind)) {
            list->works++;
        } else if (sends || request->root != batch.comm->rank) {
            list->flows += flow->messages++ == 0;
            list->messages++;
            flow->chunks += tutti_message_chunks(tutti_request_bytes(request));
        }
    }
}

/* Returns the chunks of all flows. Leaves in the table where each flow's messages go. */
static uint64_t write_flows(struct flow_table *table, int rank, struct tutti_flow *flows)
{
    uint64_t chunks = 0;
    uint32_t messages = 0;
    for (uint32_t index = 0; index < TUTTI_FLOW_LIMIT; index++) {
        struct tutti_flow *flow = &table->at[index / 2][index % 2];
        flow->peer = index / 2;
        flow->is_send = index % 2;
        flow->first_message = messages;
        if (flow->messages > 0) {
            *flows++ = *flow;
        }
        messages += flow->messages;
        chunks += flow->chunks;
    }
    table->at[rank][0].first_message = table->at[rank][1].first_message;
    return chunks;
}

/* Returns the blocks that the list needs. */
static uint32_t write_items(struct tutti_batch batch, const struct tutti_list *list,
                            struct flow_table *table, void *items)
{
    tutti_comm *comm = batch.comm;
    struct tutti_work *works = items;
    struct tutti_flow *flows = (struct tutti_flow *)(works + list->works);
    struct tutti_message *messages = (struct tutti_message *)(flows + list->flows);
    uint32_t blocks =
        tutti_plan_transfer_blocks(&comm->planner, write_flows(table, comm->rank, flows));
    memset(messages, 0, list->messages * sizeof *messages);
    FOR_REQUESTS(request, batch) {
        bool sends = request->kind == TUTTI_SEND;
        if (!tutti_is_message(request->kind)) {
            *works = plan(comm, request);
            blocks = works->blocks > blocks ? works->blocks : blocks;
            works++;
            continue;
        }
        struct tutti_message *message = &messages[table->at[request->root][sends].first_message++];
        message->bytes = tutti_request_bytes(request);
        if (sends) {
            message->source = request->input.start;
        } else {
            message->target = request->output.start;
        }
    }
    return blocks;
}

static tutti_status launch_list(struct tutti_batch batch, struct tutti_error *error)
{
    struct tutti_queue *queue = &batch.comm->queue;
    struct flow_table table = {0};
    struct tutti_list list = {0};
    struct tutti_launch launch = {TUTTI_LIST_KERNEL, &list, .threads = TUTTI_BULK_THREADS,
                                  .stream = batch.requests->stream};
    void *items = list.inline_items;
    count_items(batch, &list, &table);
    size_t bytes = list.works * sizeof(struct tutti_work) + list.flows * sizeof(struct tutti_flow) +
                   list.messages * sizeof(struct tutti_message);
    if (bytes > sizeof list.inline_items) {
        TUTTI_TRY(tutti_queue_borrow(queue, bytes, &launch.items, error));
        items = launch.items->memory;
        list.items = items;
    }
    launch.blocks = write_items(batch, &list, &table, items);
    return tutti_queue_launch(queue, &launch, error);
}

/* The kernel runs on the first call's stream. The other streams join it before, and wait after. */
static tutti_status join_streams(struct tutti_batch batch, bool before, struct tutti_error *error)
{
    struct tutti_queue *queue = &batch.comm->queue;
    CUstream first = batch.requests->stream;
    CUstream previous = first;
    FOR_REQUESTS(request, batch) {
        CUstream other = request->stream;
        if (other != first && other != previous) {
            TUTTI_TRY(
                tutti_queue_join(queue, before ? first : other, before ? other : first, error));
            previous = other;
        }
        if (before && request->launch_event != NULL) {
            TUTTI_TRY_CUDA(error, cuEventRecord, request->launch_event, first);
        }
    }
    return TUTTI_OK;
}

static tutti_status launch(struct tutti_batch batch, bool single, struct tutti_error *error)
{
    bool has_streams = tutti_device_is_gpu(batch.comm->device);
    TUTTI_TRY(tutti_batch_check(batch, error));
    if (has_streams) {
        TUTTI_TRY(join_streams(batch, true, error));
    }
    TUTTI_TRY(single && !tutti_is_message(batch.requests->kind)
                  ? launch_one(batch.comm, batch.requests, error)
                  : launch_list(batch, error));
    if (has_streams) {
        return join_streams(batch, false, error);
    }
    /* On the host the work has been done by now, so its failure is this call's. */
    return batch.comm->heaps.world.mailbox->cause != TUTTI_HEALTHY
               ? tutti_comm_check(batch.comm, error)
               : TUTTI_OK;
}

tutti_status tutti_batch_launch(struct tutti_batch batch, struct tutti_error *error)
{
    tutti_comm *comm = batch.comm;
    bool single = next_request(batch, batch.requests) == NULL;
    nvtxRangePushA(single ? tutti_shapes[batch.requests->kind].range : "tutti_group");
    struct tutti_visit visit = tutti_device_enter(comm->device);
    pthread_mutex_lock(&comm->queue.lock);
    tutti_status status = launch(batch, single, error);
    pthread_mutex_unlock(&comm->queue.lock);
    tutti_device_leave(visit);
    nvtxRangePop();
    return status;
}

/* Collectives run one after another, and then all messages at once. */
double tutti_batch_microseconds(struct tutti_batch batch)
{
    double collectives = 0;
    double sends = 0;
    double receives = 0;
    FOR_REQUESTS(request, batch) {
        double *sum = request->kind == TUTTI_SEND      ? &sends
                      : request->kind == TUTTI_RECEIVE ? &receives
                                                       : &collectives;
        *sum += tutti_plan_microseconds(&batch.comm->planner, request);
    }
    return collectives + (sends > receives ? sends : receives);
}
