/* Wires over TCP. A socket has one operation at a time, since two could overtake each other, and it
 * takes all the parcels that are waiting. */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/warnings.h"
#include "multinode/bridge/wires.h"
#include "multinode/silence.h"

enum {
    SPAN_LIMIT = 32,
    LENT_BYTES = 64 << 10 /* the least that is worth waiting for an acknowledgement */
};

struct way {
    struct tutti_operation operation;
    struct tutti_wire *wire;
    bool busy;
    struct iovec spans[SPAN_LIMIT];
};

/* The state of the wires is the depot, if it is registered. */
static tutti_status start(struct tutti_wires *wires, struct tutti_error *error)
{
    const struct tutti_post *post = wires->post;
    if (!post->zero_copy) {
        return TUTTI_OK;
    }
    if (tutti_loop_register(wires->loop, post->depot, post->depot_bytes, error) == TUTTI_OK) {
        wires->state = post->depot;
    } else {
        tutti_log(tutti_warn_once("sends with a copy", error->text),
                  "rank %d sends with a copy: %s", post->rank, error->text);
    }
    return TUTTI_OK;
}

static tutti_status open_wire(struct tutti_wire *wire, struct tutti_greeting *ours,
                              struct tutti_error *error)
{
    (void)ours;
    wire->state = calloc(2, sizeof(struct way));
    return wire->state != NULL ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

static tutti_status meet(struct tutti_wire *wire, const struct tutti_greeting *theirs,
                         struct tutti_error *error)
{
    (void)wire;
    (void)theirs;
    (void)error;
    return TUTTI_OK;
}

/* A span that is to be lent goes by itself. */
static void begin(struct tutti_wire *wire, struct way *way, bool sends)
{
    struct tutti_mark mark = wire->queues[sends].moved;
    struct tutti_operation *operation = &way->operation;
    size_t *count = &operation->message.msg_iovlen;
    *operation = (struct tutti_operation){sends ? TUTTI_SEND_BYTES : TUTTI_RECEIVE_BYTES,
                                          wire->sockets[sends], .message.msg_iov = way->spans};
    while (mark.parcel != NULL && *count < SPAN_LIMIT && operation->action != TUTTI_LEND_BYTES) {
        struct iovec span = tutti_mark_span(mark);
        if (sends && wire->wires->state != NULL && span.iov_len >= LENT_BYTES) {
            if (*count > 0) {
                operation->flags = MSG_MORE;
                break;
            }
            operation->action = TUTTI_LEND_BYTES;
        }
        way->spans[(*count)++] = span;
        tutti_mark_advance(&mark, span.iov_len);
    }
    way->wire = wire;
    way->busy = true;
    tutti_loop_start(wire->wires->loop, operation);
}

/* Linux transmits only what the peer's machine has promised to take, so the rest does not depend on
 * this process any more. Waiting for acknowledgements would cost a round trip, or a delayed one. */
static void count_unsent(struct tutti_wire *wire)
{
    int bytes = 0;
    ioctl(wire->sockets[1], SIOCOUTQNSD, &bytes);
    wire->wires->has_moved |= (size_t)bytes != wire->unsent;
    wire->wires->unsent += (size_t)bytes - wire->unsent;
    wire->unsent = (size_t)bytes;
}

static tutti_status pump(struct tutti_wire *wire, bool dozing, struct tutti_error *error)
{
    struct way *ways = wire->state;
    (void)dozing;
    (void)error;
    if (wire->unsent > 0 && wire->queues[1].moved.parcel == NULL) {
        count_unsent(wire);
    }
    for (int sends = 1; sends >= 0; sends--) {
        if (!ways[sends].busy && wire->queues[sends].moved.parcel != NULL &&
            wire->sockets[sends] >= 0) {
            begin(wire, &ways[sends], sends);
        }
    }
    return TUTTI_OK;
}

static tutti_status advance(struct tutti_wire *wire, bool sends, size_t bytes,
                            struct tutti_error *error)
{
    TUTTI_TRY(tutti_wire_advance(wire, sends, bytes, error));
    if (sends && wire->queues[1].moved.parcel == NULL) {
        count_unsent(wire);
    }
    return TUTTI_OK;
}

static tutti_status finish(struct tutti_wires *wires, struct tutti_operation *operation,
                           struct tutti_error *error)
{
    struct way *way = (struct way *)operation;
    ssize_t result = operation->result;
    char meaning[64];
    way->busy = false;
    if (operation->action == TUTTI_LEND_BYTES && (result == -ENOMEM || result == -ENOBUFS)) {
        wires->state = NULL;
    } else if (result > 0) {
        return advance(way->wire, operation->action != TUTTI_RECEIVE_BYTES, (size_t)result, error);
    } else if (tutti_means_silence((int)-result)) {
        return tutti_wire_fail(way->wire, NULL, error);
    } else if (result != -EINTR && result != -EAGAIN) {
        return tutti_wire_fail(way->wire,
                               result < 0 ? strerror_r((int)-result, meaning, sizeof meaning)
                                          : "the connection was closed",
                               error);
    }
    wires->has_moved = true;
    return TUTTI_OK;
}

/* The kernel holds a socket open, and may write to the depot, until its operation has been reaped.
 * Lent pages come back only with an acknowledgement, or when the connection is reset. */
static void close_wire(struct tutti_wire *wire)
{
    struct tutti_wires *wires = wire->wires;
    struct way *ways = wire->state;
    shutdown(wire->sockets[0], SHUT_RDWR);
    if (ways != NULL && ways[1].busy && ways[1].operation.action == TUTTI_LEND_BYTES) {
        (void)!connect(wire->sockets[1], &(struct sockaddr){.sa_family = AF_UNSPEC},
                       sizeof(struct sockaddr));
    }
    while (ways != NULL && (ways[0].busy || ways[1].busy)) {
        struct tutti_operation *operation = tutti_loop_next(wires->loop, 0.1);
        if (operation != NULL && operation != &wires->doorbell) {
            ((struct way *)operation)->busy = false;
        }
    }
    tutti_loop_forget(wires->loop, wire->sockets[0]);
    tutti_loop_forget(wires->loop, wire->sockets[1]);
    free(ways);
}

static void stop(struct tutti_wires *wires)
{
    (void)wires;
}

const struct tutti_transport tutti_tcp = {start, open_wire, meet, pump, finish, close_wire, stop};
