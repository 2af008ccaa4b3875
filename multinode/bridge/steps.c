/* A collective's errand. Both ends of a wire post their parcels by step and then by port, so the
 * streams match. Each courier carries its own part of every segment. */
#include "kernels/route.h"
#include "multinode/bridge/errands.h"

void tutti_steps_begin(struct tutti_errand *errand)
{
    errand->done = errand->desk->order.first_step;
    errand->posted[0] = errand->done;
    errand->posted[1] = errand->done;
}

/* The slot that a step's data is received into was last read `lag` steps earlier. */
static bool can_post(const struct tutti_errand *errand, bool sends, int64_t kernel)
{
    const struct tutti_order *order = &errand->desk->order;
    uint32_t step = errand->posted[sends];
    if (step == order->end_step || step - errand->done == TUTTI_STEP_WINDOW) {
        return false;
    }
    return sends ? kernel > step
                 : order->rounds <= 2 * order->lag || step < order->first_step + 2 * order->lag ||
                       kernel + order->lag > step;
}

/* An empty piece still has a label, which carries the signature. */
static tutti_status post_step(struct tutti_errand *errand, bool sends, struct tutti_error *error)
{
    const struct tutti_desk *desk = errand->desk;
    uint32_t step = errand->posted[sends]++;
    uint64_t segment = desk->order.segment_bytes;
    uint64_t part = tutti_round_up(tutti_divide_up(segment, desk->order.couriers), 64);
    uint64_t start = errand->wires->courier * part;
    for (const struct tutti_port *port = desk->ports; port < desk->ports + desk->order.ports;
         port++) {
        uint64_t round = step - port->first;
        if (port->is_send != sends || round >= desk->order.rounds) {
            continue;
        }
        uint64_t bytes = tutti_clip(tutti_clip(port->bytes, round * segment, segment), start, part);
        struct tutti_parcel parcel = {
            .label = {desk->order.signature, desk->sequence, bytes},
            .is_labelled = true,
            .data = errand->wires->post->depot + port->offset +
                    round % (2 * (uint64_t)desk->order.lag) * segment + start,
            .bytes = bytes,
            .notes = {step},
        };
        if (bytes > 0 || (round == 0 && start == 0)) {
            errand->open[step % TUTTI_STEP_WINDOW]++;
            TUTTI_TRY(tutti_wires_post(errand->wires, port, TUTTI_FOR_COLLECTIVES, &parcel, error));
        }
    }
    return TUTTI_OK;
}

/* Earlier steps only free their slots, but the last one lets the call end. */
static bool is_next_step_done(const struct tutti_errand *errand)
{
    return errand->done < tutti_min(errand->posted[0], errand->posted[1]) &&
           errand->open[errand->done % TUTTI_STEP_WINDOW] == 0 &&
           (errand->done + 1 < errand->desk->order.end_step ||
            tutti_wires_are_flushed(errand->wires));
}

tutti_status tutti_steps_advance(struct tutti_errand *errand, struct tutti_error *error)
{
    struct tutti_desk *desk = errand->desk;
    const struct tutti_parcel *parcel;
    int64_t kernel = (int64_t)(__atomic_load_n(&desk->progress, __ATOMIC_ACQUIRE) - desk->clock);
    uint32_t before = errand->done;
    while ((parcel = tutti_wires_take(errand->wires)) != NULL) {
        errand->open[parcel->notes[0] % TUTTI_STEP_WINDOW]--;
    }
    for (int sends = 0; sends < 2; sends++) {
        while (can_post(errand, sends, kernel)) {
            TUTTI_TRY(post_step(errand, sends, error));
        }
    }
    while (is_next_step_done(errand)) {
        errand->done++;
    }
    if (errand->done != before) {
        errand->wires->has_moved = true;
        errand->is_active = errand->done < desk->order.end_step;
        __atomic_store_n(&desk->couriers[errand->wires->courier].done, desk->clock + errand->done,
                         __ATOMIC_RELEASE);
    }
    return TUTTI_OK;
}
