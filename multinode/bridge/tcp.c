/* Wires over TCP. A socket has one operation at a time, since two could overtake each other, and it
 * takes all the parcels that are waiting. */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/warnings.h"
#include "multinode/bridge/connection.h"
#include "multinode/tcp/keepalive.h"

enum {
    SPAN_LIMIT = 32,
    LENT_BYTES = 64 << 10 /* the least that is worth waiting for an acknowledgement */
};

struct way {
    struct tutti_operation operation;
    struct tutti_connection *conn;
    bool busy;
    struct iovec spans[SPAN_LIMIT];
};

/* The state of the wires is the depot, if it is registered. */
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
    conn->state = calloc(2, sizeof(struct way));
    return conn->state != NULL ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

static tutti_status take_handshake(struct tutti_connection *conn,
                                   const struct tutti_handshake *theirs, struct tutti_error *error)
{
    (void)conn;
    (void)theirs;
    (void)error;
    return TUTTI_OK;
}

/* A span that is to be lent goes by itself. */
static void begin(struct tutti_connection *conn, struct way *way, bool sends)
{
    struct tutti_position position = conn->queues[sends].moved;
    struct tutti_operation *operation = &way->operation;
    size_t *count = &operation->message.msg_iovlen;
    *operation = (struct tutti_operation){sends ? TUTTI_SEND_BYTES : TUTTI_RECEIVE_BYTES,
                                          conn->sockets[sends], .message.msg_iov = way->spans};
    while (position.request != NULL && *count < SPAN_LIMIT &&
           operation->action != TUTTI_SEND_ZERO_COPY) {
        struct iovec span = tutti_position_span(position);
        if (sends && conn->connections->state != NULL && span.iov_len >= LENT_BYTES) {
            if (*count > 0) {
                operation->flags = MSG_MORE;
                break;
            }
            operation->action = TUTTI_SEND_ZERO_COPY;
        }
        way->spans[(*count)++] = span;
        tutti_position_advance(&position, span.iov_len);
    }
    way->conn = conn;
    way->busy = true;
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
    struct way *ways = conn->state;
    (void)will_sleep;
    (void)error;
    if (conn->unsent > 0 && conn->queues[1].moved.request == NULL) {
        count_unsent(conn);
    }
    for (int sends = 1; sends >= 0; sends--) {
        if (!ways[sends].busy && conn->queues[sends].moved.request != NULL &&
            conn->sockets[sends] >= 0) {
            begin(conn, &ways[sends], sends);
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
    struct way *way = (struct way *)operation;
    ssize_t result = operation->result;
    char meaning[64];
    way->busy = false;
    if (operation->action == TUTTI_SEND_ZERO_COPY && (result == -ENOMEM || result == -ENOBUFS)) {
        connections->state = NULL;
    } else if (result > 0) {
        return advance(way->conn, operation->action != TUTTI_RECEIVE_BYTES, (size_t)result, error);
    } else if (tutti_means_unreachable((int)-result)) {
        return tutti_connection_fail(way->conn, NULL, error);
    } else if (result != -EINTR && result != -EAGAIN) {
        return tutti_connection_fail(way->conn,
                                     result < 0 ? strerror_r((int)-result, meaning, sizeof meaning)
                                                : "the connection was closed",
                                     error);
    }
    connections->has_moved = true;
    return TUTTI_OK;
}

/* The kernel holds a socket open, and may write to the depot, until its operation has been reaped.
 * Lent pages come back only with an acknowledgement, or when the connection is reset. */
static void close_connection(struct tutti_connection *conn)
{
    struct tutti_connections *connections = conn->connections;
    struct way *ways = conn->state;
    shutdown(conn->sockets[0], SHUT_RDWR);
    if (ways != NULL && ways[1].busy && ways[1].operation.action == TUTTI_SEND_ZERO_COPY) {
        (void)!connect(conn->sockets[1], &(struct sockaddr){.sa_family = AF_UNSPEC},
                       sizeof(struct sockaddr));
    }
    while (ways != NULL && (ways[0].busy || ways[1].busy)) {
        struct tutti_operation *operation = tutti_loop_next(connections->loop, 0.1);
        if (operation != NULL && operation != &connections->wakeup) {
            ((struct way *)operation)->busy = false;
        }
    }
    tutti_loop_forget(connections->loop, conn->sockets[0]);
    tutti_loop_forget(connections->loop, conn->sockets[1]);
    free(ways);
}

static void stop(struct tutti_connections *connections)
{
    (void)connections;
}

const struct tutti_transport tutti_tcp = {
    start, open_connection, take_handshake, pump, finish, close_connection, stop};
