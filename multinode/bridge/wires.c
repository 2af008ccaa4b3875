#include "multinode/bridge/wires.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/descriptors.h"
#include "multinode/dial.h"
#include "multinode/silence.h"

#define CHECK_SECONDS 0.02 /* between two looks for farewells, while nothing moves */

tutti_status tutti_wires_open(struct tutti_wires *wires, struct tutti_error *error)
{
    size_t ranks = (size_t)wires->post->ranks;
    wires->doorbell = (struct tutti_operation){
        TUTTI_AWAIT_INPUT, .descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    wires->transport = wires->post->nic != NULL ? &tutti_rdma : &tutti_tcp;
    if (wires->doorbell.descriptor < 0) {
        return TUTTI_FAIL_ERRNO(error, "creating an eventfd");
    }
    wires->dispute.peer = -1;
    wires->parcel_count = (4 * ranks + 64) * 2 * TUTTI_LAG_LIMIT;
    wires->table = (struct tutti_wire **)calloc(ranks * TUTTI_CHANNELS, sizeof *wires->table);
    wires->parcels = calloc(wires->parcel_count, sizeof *wires->parcels);
    wires->images = tutti_allocate_pages(wires->parcel_count * sizeof *wires->images);
    if (wires->table == NULL || wires->parcels == NULL || wires->images == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    TUTTI_TRY(tutti_loop_create(&wires->loop, error));
    return wires->transport->start(wires, error);
}

void tutti_wires_cut(struct tutti_wires *wires)
{
    for (struct tutti_wire *wire = wires->all; wire != NULL; wire = wire->next) {
        shutdown(wire->sockets[1], SHUT_RDWR);
    }
    while (wires->all != NULL) {
        struct tutti_wire *wire = wires->all;
        wires->all = wire->next;
        wires->transport->close(wire);
        tutti_close(&wire->sockets[1]);
        tutti_reader_release(&wire->reader);
        free(wire);
    }
}

void tutti_wires_close(struct tutti_wires *wires)
{
    if (wires->loop != NULL) {
        tutti_loop_destroy(wires->loop);
    }
    wires->transport->stop(wires);
    tutti_close(&wires->doorbell.descriptor);
    free((void *)wires->table);
    free(wires->parcels);
    free(wires->images);
}

static void note_fate(struct tutti_wire *wire, const char *fate, const char *detail)
{
    const struct tutti_contact *contact = &wire->wires->post->contacts[wire->peer];
    tutti_error_set(&wire->farewell, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s%s", wire->peer,
                    contact->process, contact->host, fate, detail);
}

static void listen_for_farewell(struct tutti_wire *wire)
{
    if (wire->farewell.status != TUTTI_OK) {
        return;
    }
    errno = 0;
    enum tutti_reception got =
        tutti_reader_read(&wire->reader, wire->sockets[1], TUTTI_GREETING_LIMIT);
    if (got == TUTTI_GOT_FRAME) {
        tutti_frame_failure(&wire->reader, &wire->farewell);
    } else if (got == TUTTI_GOT_END) {
        wire->is_silent = tutti_means_silence(errno);
        note_fate(wire, wire->is_silent ? TUTTI_SILENT : "exited or was killed", "");
    }
}

/* The farewell comes on the other socket, so it may be a moment behind. */
tutti_status tutti_wire_fail(struct tutti_wire *wire, const char *cause, struct tutti_error *error)
{
    if (wire->farewell.status == TUTTI_OK && cause == NULL) {
        note_fate(wire, TUTTI_SILENT, "");
    }
    if (wire->farewell.status == TUTTI_OK) {
        poll(&(struct pollfd){wire->sockets[1], POLLIN, 0}, 1, 100);
        listen_for_farewell(wire);
    }
    if (wire->farewell.status == TUTTI_OK) {
        note_fate(wire, "can no longer be reached: ", cause);
    }
    *error = wire->farewell;
    return error->status;
}

static void note_awaited(struct tutti_wires *wires, int peer)
{
    wires->is_stuck = true;
    wires->awaited[peer / 64] |= 1ULL << peer % 64;
}

static void clear_awaited(struct tutti_wires *wires)
{
    for (int word = 0; wires->is_stuck && word * 64 < wires->post->ranks; word++) {
        wires->awaited[word] = 0;
    }
    wires->is_stuck = false;
}

static bool keeps_going(void *wires)
{
    return !*((const struct tutti_wires *)wires)->stopping;
}

/* A peer that does not answer may have sent all that it had to, so that alone is no failure. */
static tutti_status call_peer(struct tutti_wire *wire, struct tutti_error *error)
{
    struct tutti_wires *wires = wire->wires;
    struct tutti_greeting greeting = {
        (uint32_t)wires->post->rank, wires->courier, wire->channel, {0}};
    struct tutti_dial dial = {wires->lobby->tenant.identity,  .hello = &greeting,
                              .hello_bytes = sizeof greeting, .interrupt = -1,
                              .keeps_going = keeps_going,     .context = wires};
    TUTTI_TRY(wires->transport->open(wire, &greeting, error));
    tutti_dial_aim(&dial, &wires->post->contacts[wire->peer].addresses);
    note_awaited(wires, wire->peer);
    tutti_status status = tutti_dial(&dial, error);
    if (status == TUTTI_ERROR_SYSTEM) {
        return status;
    }
    wire->sockets[1] = dial.connection;
    if (status != TUTTI_OK) {
        wire->farewell = *error;
    } else if (dial.connection < 0) {
        note_fate(wire, "is gone, or cannot be reached at ", dial.tried);
    } else if (wires->post->socket_bytes > 0) {
        setsockopt(dial.connection, SOL_SOCKET, SO_SNDBUF, &wires->post->socket_bytes, sizeof(int));
    }
    wires->connections += dial.connection >= 0;
    return TUTTI_OK;
}

tutti_status tutti_wires_post(struct tutti_wires *wires, const struct tutti_port *port,
                              enum tutti_channel channel, const struct tutti_parcel *parcel,
                              struct tutti_error *error)
{
    struct tutti_wire **place = &wires->table[port->peer * TUTTI_CHANNELS + channel];
    if (*place == NULL) {
        *place = malloc(sizeof **place);
        if (*place == NULL) {
            return TUTTI_FAIL_MEMORY(error);
        }
        **place =
            (struct tutti_wire){wires, (int)port->peer, channel, {-1, -1}, .next = wires->all};
        wires->all = *place;
        TUTTI_TRY(call_peer(*place, error));
    }
    if (wires->spare == NULL && wires->unused == wires->parcel_count) {
        return TUTTI_FAIL(error, TUTTI_ERROR_INTERNAL, "the bridge has run out of parcels");
    }
    struct tutti_parcel *copy =
        wires->spare != NULL ? wires->spare : &wires->parcels[wires->unused++];
    wires->spare = copy->next;
    *copy = *parcel;
    copy->image = &wires->images[copy - wires->parcels];
    *copy->image = port->is_send ? parcel->label : (struct tutti_label){.bytes = UINT64_MAX};
    tutti_parcels_add(&(*place)->queues[port->is_send], copy);
    wires->has_moved = true;
    return TUTTI_OK;
}

/* Only the first courier has a label of every message. */
static tutti_status check_label(struct tutti_wire *wire, const struct tutti_parcel *parcel,
                                struct tutti_error *error)
{
    struct tutti_wires *wires = wire->wires;
    wire->labels++;
    if (memcmp(parcel->image, &parcel->label, sizeof parcel->label) == 0) {
        return TUTTI_OK;
    }
    wires->dispute = (struct tutti_dispute){wire->peer, parcel->label, *parcel->image,
                                            wires->courier == 0 ? wire->labels : 0};
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "rank %d is in another call", wire->peer);
}

tutti_status tutti_wire_advance(struct tutti_wire *wire, bool sends, size_t bytes,
                                struct tutti_error *error)
{
    struct tutti_wires *wires = wire->wires;
    struct tutti_mark *mark = &wire->queues[sends].moved;
    wires->has_moved = true;
    wires->sent += sends ? (long long)bytes : 0;
    while (bytes > 0 && mark->parcel != NULL) {
        struct tutti_parcel *parcel = mark->parcel;
        size_t span = tutti_mark_span(*mark).iov_len;
        size_t part = bytes < span ? bytes : span;
        if (!sends && tutti_mark_is_in_label(*mark) && part == span) {
            TUTTI_TRY(check_label(wire, parcel, error));
        }
        bytes -= part;
        tutti_mark_advance(mark, part);
        if (mark->parcel != parcel) {
            parcel->next = wires->finished;
            wires->finished = parcel;
        }
    }
    return bytes == 0 ? TUTTI_OK
                      : tutti_wire_fail(wire, "it sent more than it was asked to", error);
}

const struct tutti_parcel *tutti_wires_take(struct tutti_wires *wires)
{
    struct tutti_parcel *parcel = wires->finished;
    if (parcel != NULL) {
        wires->finished = parcel->next;
        parcel->next = wires->spare;
        wires->spare = parcel;
    }
    return parcel;
}

static tutti_status pump(struct tutti_wire *wire, bool dozing, struct tutti_error *error)
{
    struct tutti_wires *wires = wire->wires;
    struct tutti_greeting greeting = {(uint32_t)wire->peer, wires->courier, wire->channel, {0}};
    bool needs_guest = dozing || wire->queues[0].moved.parcel != NULL || wires->post->nic != NULL;
    if (wire->sockets[0] < 0 && needs_guest) {
        TUTTI_TRY(tutti_lobby_find(wires->lobby, &greeting, &wire->sockets[0], error));
        if (wire->sockets[0] >= 0) {
            TUTTI_TRY(wires->transport->meet(wire, &greeting, error));
        }
    }
    return wires->transport->pump(wire, dozing, error);
}

/* What a peer sent over TCP before it left may still be on its way, and that socket's end tells.
 * Anything else that it did has shown by the time of the next check. */
static tutti_status check_peer(struct tutti_wire *wire, struct tutti_error *error)
{
    bool may_come = wire->wires->post->nic == NULL && wire->sockets[0] >= 0 &&
                    wire->queues[1].moved.parcel == NULL && wire->unsent == 0 && !wire->is_silent;
    if (wire->is_deserted && !may_come) {
        return tutti_wire_fail(wire, "", error);
    }
    int fate = 0;
    getsockopt(wire->sockets[0], SOL_SOCKET, SO_ERROR, &fate, &(socklen_t){sizeof fate});
    if (tutti_means_silence(fate) || tutti_socket_is_silent(wire->sockets[1])) {
        return tutti_wire_fail(wire, NULL, error);
    }
    wire->is_deserted = wire->farewell.status != TUTTI_OK;
    note_awaited(wire->wires, wire->peer);
    return TUTTI_OK;
}

static tutti_status reap(struct tutti_wires *wires, double seconds, struct tutti_error *error)
{
    struct tutti_operation *operation;
    if (seconds > 0 && !wires->doorbell_is_armed) {
        wires->doorbell_is_armed = true;
        tutti_loop_start(wires->loop, &wires->doorbell);
    }
    for (; (operation = tutti_loop_next(wires->loop, seconds)) != NULL; seconds = 0) {
        if (operation == &wires->doorbell) {
            eventfd_read(operation->descriptor, &(eventfd_t){0});
            wires->doorbell_is_armed = false;
            wires->has_moved = true;
        } else {
            TUTTI_TRY(wires->transport->finish(wires, operation, error));
        }
    }
    return TUTTI_OK;
}

static bool has_work(const struct tutti_wire *wire)
{
    return wire->queues[0].moved.parcel != NULL || wire->queues[1].moved.parcel != NULL ||
           wire->unsent > 0;
}

tutti_status tutti_wires_run(struct tutti_wires *wires, double seconds, struct tutti_error *error)
{
    for (struct tutti_wire *wire = wires->all; wire != NULL; wire = wire->next) {
        TUTTI_TRY(has_work(wire) ? pump(wire, seconds > 0, error) : TUTTI_OK);
    }
    TUTTI_TRY(reap(wires, wires->has_moved ? 0 : seconds, error));
    if (wires->has_moved) {
        clear_awaited(wires);
    }
    if (wires->has_moved || seconds == 0 || tutti_seconds() < wires->next_check) {
        return TUTTI_OK;
    }
    wires->next_check = tutti_seconds() + CHECK_SECONDS;
    for (struct tutti_wire *wire = wires->all; wire != NULL; wire = wire->next) {
        listen_for_farewell(wire);
        /* That ranks disagree is news even for one that has done its part. */
        if (wire->farewell.status == TUTTI_ERROR_USAGE) {
            return tutti_wire_fail(wire, "", error);
        }
        TUTTI_TRY(has_work(wire) ? check_peer(wire, error) : TUTTI_OK);
    }
    return TUTTI_OK;
}

void tutti_wires_wake(const struct tutti_wires *wires)
{
    eventfd_write(wires->doorbell.descriptor, 1);
}
