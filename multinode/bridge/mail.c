/*
 * The errand of a group's messages. The couriers take the stripes of a message in turn, and each
 * puts a label before its first. Nothing on the wire depends on how either end has grouped its
 * messages or sized its rings.
 */
#include "kernels/route.h"
#include "multinode/bridge/errands.h"

enum {
    RUN_CHUNKS = 128, /* in one parcel, so that the kernel can start on a long run */
    OPEN_PARCELS = 4  /* of one flow */
};

static uint64_t first_chunk(const struct tutti_errand *errand)
{
    return (uint64_t)errand->wires->courier * TUTTI_STRIPE_CHUNKS;
}

/* The ports of a flow are side by side, and have the same ring. */
void tutti_mail_begin(struct tutti_errand *errand)
{
    const struct tutti_port *ports = errand->desk->ports;
    errand->flow_count = 0;
    for (const struct tutti_port *port = ports; port < ports + errand->desk->order.ports; port++) {
        if (port->first == 0) {
            errand->flows[errand->flow_count++] =
                (struct tutti_mailing){port, .chunk = first_chunk(errand)};
        }
        errand->flows[errand->flow_count - 1].end = port + 1;
    }
}

/* The word that counts how often the slot of that chunk of the flow has been filled, or emptied. */
static uint64_t *word_of(struct tutti_desk *desk, const struct tutti_port *port, uint64_t ticket,
                         bool empty)
{
    return &desk->slot_words[empty][port->offset / TUTTI_SLOT_BYTES + (ticket & (port->slots - 1))];
}

/* How many chunks from the flow's next on are ready, and lie side by side. */
static uint64_t count_ready(const struct tutti_errand *errand, const struct tutti_mailing *flow)
{
    const struct tutti_port *port = flow->port;
    uint64_t ticket = port->first + flow->chunk;
    uint64_t run = errand->couriers > 1 ? TUTTI_STRIPE_CHUNKS : RUN_CHUNKS;
    uint64_t most =
        tutti_min(tutti_message_chunks(port->bytes) - flow->chunk,
                  tutti_min(run - flow->chunk % run, port->slots - ticket % port->slots));
    uint64_t wanted = ticket / port->slots + port->is_send;
    uint64_t count = 0;
    while (count < most &&
           __atomic_load_n(word_of(errand->desk, port, ticket + count, !port->is_send),
                           __ATOMIC_ACQUIRE) == wanted) {
        count++;
    }
    return count;
}

static tutti_status post_flow(struct tutti_errand *errand, struct tutti_mailing *flow,
                              struct tutti_error *error)
{
    while (flow->port < flow->end && flow->open < OPEN_PARCELS) {
        const struct tutti_port *port = flow->port;
        if (flow->chunk >= tutti_message_chunks(port->bytes)) {
            flow->port++;
            flow->chunk = first_chunk(errand);
            continue;
        }
        uint64_t count = count_ready(errand, flow);
        uint64_t ticket = port->first + flow->chunk;
        if (count == 0) {
            break;
        }
        struct tutti_parcel parcel = {
            .label.signature.high = port->bytes,
            .is_labelled = flow->chunk == first_chunk(errand),
            .data =
                errand->wires->post->depot + port->offset + ticket % port->slots * TUTTI_SLOT_BYTES,
            .bytes =
                tutti_clip(port->bytes, flow->chunk * TUTTI_SLOT_BYTES, count * TUTTI_SLOT_BYTES),
            .notes = {(uint64_t)(flow - errand->flows), ticket, count},
        };
        flow->open++;
        flow->chunk += count;
        if (flow->chunk % TUTTI_STRIPE_CHUNKS == 0) {
            flow->chunk += (uint64_t)(errand->couriers - 1) * TUTTI_STRIPE_CHUNKS;
        }
        TUTTI_TRY(tutti_wires_post(errand->wires, port, TUTTI_FOR_MESSAGES, &parcel, error));
    }
    return TUTTI_OK;
}

static void release_slots(struct tutti_errand *errand, const struct tutti_parcel *parcel)
{
    struct tutti_mailing *flow = &errand->flows[parcel->notes[0]];
    const struct tutti_port *port = flow->end - 1;
    for (uint64_t ticket = parcel->notes[1]; ticket < parcel->notes[1] + parcel->notes[2];
         ticket++) {
        __atomic_store_n(word_of(errand->desk, port, ticket, port->is_send),
                         ticket / port->slots + 1, __ATOMIC_RELEASE);
    }
    flow->open--;
}

tutti_status tutti_mail_advance(struct tutti_errand *errand, struct tutti_error *error)
{
    const struct tutti_parcel *parcel;
    while ((parcel = tutti_wires_take(errand->wires)) != NULL) {
        release_slots(errand, parcel);
    }
    errand->is_active = !tutti_wires_are_flushed(errand->wires);
    for (struct tutti_mailing *flow = errand->flows; flow < errand->flows + errand->flow_count;
         flow++) {
        TUTTI_TRY(post_flow(errand, flow, error));
        errand->is_active |= flow->port < flow->end || flow->open > 0;
    }
    if (!errand->is_active) {
        __atomic_store_n(&errand->desk->couriers[errand->wires->courier].served, errand->ticket,
                         __ATOMIC_RELEASE);
    }
    return TUTTI_OK;
}
