/*
 * Connections over TCP. A socket has one operation at a time, since two could overtake each other.
 * Each operation takes all the requests that are waiting.
 */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "multinode/bridge/connection.h"
#include "multinode/tcp/keepalive.h"

enum {
    SPAN_LIMIT = 32,
    ZERO_COPY_BYTES = 64 << 10 /* a smaller span is not worth the wait for an acknowledgement */
};

/* The receiving or the sending half of a connection. */
struct half {
    struct tutti_operation operation;
    struct tutti_connection *conn;
    bool busy;
    struct iovec spans[SPAN_LIMIT];
};

/* `connections->state` is the depot if that is registered for zero-copy sends, and else NULL. */
static tutti_status start(struct tutti_connections *connections, struct tutti_error *error)
{
    const struct tutti_net_config *config = connections->config;
    if (!config->zero_copy) {
        return TUTTI_OK;
    }
    if (tutti_loop_register(connections->loop, config->depot, config->depot_bytes, error) ==
        TUTTI_OK) {
        connections->state = config->depot;
    } else {
        tutti_log(tutti_warn_once("sends with a copy", error->text),
                  "rank %d sends with a copy: %s", config->rank, error->text);
    }
    return TUTTI_OK;
}

static tutti_status open_connection(struct tutti_connection *conn, struct tutti_handshake *ours,
                                    struct tutti_error *error)
{
    (void)ours;
    conn->state = calloc(2, sizeof(struct half));
    return conn->state != NULL ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

/* A zero-copy send takes one span only. */
static void begin(struct tutti_connection *conn, struct half *half, bool sends)
{
    struct tutti_position position = conn->queues[sends].moved;
    struct tutti_operation *operation = &half->operation;
    size_t *count = &operation->message.msg_iovlen;
    *operation = (struct tutti_operation){.descriptor = conn->sockets[sends]};
    operation->action = sends ? TUTTI_SEND_BYTES : TUTTI_RECEIVE_BYTES;
    operation->message.msg_iov = half->spans;
    while (position.request != NULL && *count < SPAN_LIMIT &&
           operation->action != TUTTI_SEND_ZERO_COPY) {
        struct iovec span = tutti_position_span(position);
        if (sends && conn->connections->state != NULL && span.iov_len >= ZERO_COPY_BYTES) {
            if (*count > 0) {
                operation->flags = MSG_MORE;
                break;
            }
            operation->action = TUTTI_SEND_ZERO_COPY;
        }
        half->spans[(*count)++] = span;
        tutti_position_advance(&position, span.iov_len);
    }
    half->conn = conn;
    half->busy = true;
    tutti_loop_start(conn->connections->loop, operation);
}

/* Linux transmits only what the peer's machine has promised to take, so the rest does not depend on
 * this process any more. Waiting for acknowledgements would cost a round trip, or a delayed one. */
static void count_unsent(struct tutti_connection *conn)
{
    int bytes = 0;
    ioctl(conn->sockets[1], SIOCOUTQNSD, &bytes);
    conn->connections->has_moved |= (size_t)bytes != conn->unsent;
    conn->connections->unsent += (size_t)bytes - conn->unsent;
    conn->unsent = (size_t)bytes;
}

static tutti_status pump(struct tutti_connection *conn, bool will_sleep, struct tutti_error *error)
{
    struct half *halves = conn->state;
    (void)will_sleep;
    (void)error;
    if (conn->unsent > 0 && conn->queues[1].moved.request == NULL) {
        count_unsent(conn);
    }
    for (int sends = 1; sends >= 0; sends--) {
        if (!halves[sends].busy && conn->queues[sends].moved.request != NULL &&
            conn->sockets[sends] >= 0) {
            begin(conn, &halves[sends], sends);
        }
    }
    return TUTTI_OK;
}

static tutti_status advance(struct tutti_connection *conn, bool sends, size_t bytes,
                            struct tutti_error *error)
{
    TUTTI_TRY(tutti_connection_advance(conn, sends, bytes, error));
    if (sends && conn->queues[1].moved.request == NULL) {
        count_unsent(conn);
    }
    return TUTTI_OK;
}

static tutti_status finish(struct tutti_connections *connections, struct tutti_operation *operation,
                           struct tutti_error *error)
{
    struct half *half = (struct half *)operation;
    ssize_t result = operation->result;
    char meaning[64];
    half->busy = false;
    if (operation->action == TUTTI_SEND_ZERO_COPY && (result == -ENOMEM || result == -ENOBUFS)) {
        connections->state = NULL;
    } else if (result > 0) {
        return advance(half->conn, operation->action != TUTTI_RECEIVE_BYTES, (size_t)result, error);
    } else if (tutti_means_unreachable((int)-result)) {
        return tutti_connection_fail(half->conn, NULL, error);
    } else if (result != -EINTR && result != -EAGAIN) {
        return tutti_connection_fail(half->conn,
                                     result < 0 ? strerror_r((int)-result, meaning, sizeof meaning)
                                                : "the connection was closed",
                                     error);
    }
    connections->has_moved = true;
    return TUTTI_OK;
}

/* The kernel holds a socket open, and may write to the depot, until its operation has been reaped.
 * The pages of a zero-copy send are released only with an acknowledgement, or when the connection
 * is reset. */
static void close_connection(struct tutti_connection *conn)
{
    struct tutti_connections *connections = conn->connections;
    struct half *halves = conn->state;
    shutdown(conn->sockets[0], SHUT_RDWR);
    if (halves != NULL && halves[1].busy && halves[1].operation.action == TUTTI_SEND_ZERO_COPY) {
        (void)!connect(conn->sockets[1], &(struct sockaddr){.sa_family = AF_UNSPEC},
                       sizeof(struct sockaddr));
    }
    while (halves != NULL && (halves[0].busy || halves[1].busy)) {
        struct tutti_operation *operation = tutti_loop_next(connections->loop, 0.1);
        if (operation != NULL && operation != &connections->wakeup) {
            ((struct half *)operation)->busy = false;
        }
    }
    tutti_loop_forget(connections->loop, conn->sockets[0]);
    tutti_loop_forget(connections->loop, conn->sockets[1]);
    free(halves);
}

const struct tutti_transport tutti_tcp = {.start = start,
                                          .open = open_connection,
                                          .pump = pump,
                                          .finish = finish,
                                          .close = close_connection};
