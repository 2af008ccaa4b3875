/*
 * A courier's part in a group's sends and receives. The couriers take the stripes of a message in
 * turn, and each puts a header before its first stripe. The bytes on a connection do not depend on
 * how either end has grouped its messages or sized its rings.
 */
#include "multinode/bridge/courier_state.h"

enum {
    RUN_CHUNKS = 128, /* in one request, so that the kernel can start on a long run */
    OPEN_REQUESTS = 4 /* of one flow */
};

static uint64_t first_chunk(const struct tutti_courier_state *state)
{
    return (uint64_t)state->connections->courier * TUTTI_STRIPE_CHUNKS;
}

/* The transfers of a flow are side by side, and have the same ring. */
void tutti_courier_p2p_begin(struct tutti_courier_state *state)
{
    const struct tutti_net_transfer *transfers = state->control->transfers;
    state->flow_count = 0;
    for (const struct tutti_net_transfer *transfer = transfers;
         transfer < transfers + state->control->net_op.transfers; transfer++) {
        if (transfer->first == 0) {
            state->flows[state->flow_count++] =
                (struct tutti_courier_flow){.transfer = transfer, .chunk = first_chunk(state)};
        }
        state->flows[state->flow_count - 1].end = transfer + 1;
    }
}

/* The word that counts how often the slot of that chunk of the flow has been filled, or emptied. */
static uint64_t *word_of(struct tutti_courier_control *control,
                         const struct tutti_net_transfer *transfer, uint64_t ticket, bool empty)
{
    return &control->slot_words[empty][transfer->offset / TUTTI_SLOT_BYTES +
                                       (ticket & (transfer->slots - 1))];
}

/* How many chunks from the flow's next on are ready, and lie side by side. */
static uint64_t count_ready(const struct tutti_courier_state *state,
                            const struct tutti_courier_flow *flow)
{
    const struct tutti_net_transfer *transfer = flow->transfer;
    uint64_t ticket = transfer->first + flow->chunk;
    uint64_t run = state->couriers > 1 ? TUTTI_STRIPE_CHUNKS : RUN_CHUNKS;
    uint64_t most =
        tutti_min(tutti_message_chunks(transfer->bytes) - flow->chunk,
                  tutti_min(run - flow->chunk % run, transfer->slots - ticket % transfer->slots));
    uint64_t wanted = ticket / transfer->slots + transfer->is_send;
    uint64_t count = 0;
    while (count < most &&
           __atomic_load_n(word_of(state->control, transfer, ticket + count, !transfer->is_send),
                           __ATOMIC_ACQUIRE) == wanted) {
        count++;
    }
    return count;
}

static tutti_status post_flow(struct tutti_courier_state *state, struct tutti_courier_flow *flow,
                              struct tutti_error *error)
{
    while (flow->transfer < flow->end && flow->open < OPEN_REQUESTS) {
        const struct tutti_net_transfer *transfer = flow->transfer;
        if (flow->chunk >= tutti_message_chunks(transfer->bytes)) {
            flow->transfer++;
            flow->chunk = first_chunk(state);
            continue;
        }
        uint64_t count = count_ready(state, flow);
        uint64_t ticket = transfer->first + flow->chunk;
        if (count == 0) {
            break;
        }
        struct tutti_net_request request = {
            .header.signature.high = transfer->bytes,
            .has_header = flow->chunk == first_chunk(state),
            .data = state->connections->config->depot + transfer->offset +
                    ticket % transfer->slots * TUTTI_SLOT_BYTES,
            .bytes = tutti_clip(transfer->bytes, flow->chunk * TUTTI_SLOT_BYTES,
                                count * TUTTI_SLOT_BYTES),
            .user_data = {(uint64_t)(flow - state->flows), ticket, count},
        };
        flow->open++;
        flow->chunk += count;
        if (flow->chunk % TUTTI_STRIPE_CHUNKS == 0) {
            flow->chunk += (uint64_t)(state->couriers - 1) * TUTTI_STRIPE_CHUNKS;
        }
        TUTTI_TRY(tutti_connections_post(state->connections, transfer, TUTTI_FOR_MESSAGES, &request,
                                         error));
    }
    return TUTTI_OK;
}

static void release_slots(struct tutti_courier_state *state,
                          const struct tutti_net_request *request)
{
    struct tutti_courier_flow *flow = &state->flows[request->user_data[0]];
    const struct tutti_net_transfer *transfer = flow->end - 1;
    for (uint64_t ticket = request->user_data[1];
         ticket < request->user_data[1] + request->user_data[2]; ticket++) {
        __atomic_store_n(word_of(state->control, transfer, ticket, transfer->is_send),
                         ticket / transfer->slots + 1, __ATOMIC_RELEASE);
    }
    flow->open--;
}

tutti_status tutti_courier_p2p_advance(struct tutti_courier_state *state, struct tutti_error *error)
{
    const struct tutti_net_request *request;
    while ((request = tutti_connections_take(state->connections)) != NULL) {
        release_slots(state, request);
    }
    state->is_active = !tutti_connections_are_flushed(state->connections);
    for (struct tutti_courier_flow *flow = state->flows; flow < state->flows + state->flow_count;
         flow++) {
        TUTTI_TRY(post_flow(state, flow, error));
        state->is_active |= flow->transfer < flow->end || flow->open > 0;
    }
    if (!state->is_active) {
        __atomic_store_n(&state->control->couriers[state->connections->courier].served,
                         state->ticket, __ATOMIC_RELEASE);
    }
    return TUTTI_OK;
}
