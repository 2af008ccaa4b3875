/*
 * What TCP and RDMA share: connecting, the pool of requests, checking headers, and noticing that a
 * peer has gone.
 */
#include "multinode/bridge/connection.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/descriptors.h"
#include "multinode/rdma/events.h"
#include "multinode/tcp/connect.h"
#include "multinode/tcp/keepalive.h"

#define POLL_SECONDS 0.02 /* between two polls for close reasons, while nothing moves */

tutti_status tutti_connections_open(struct tutti_connections *connections,
                                    struct tutti_error *error)
{
    size_t ranks = (size_t)connections->config->ranks;
    connections->wakeup = (struct tutti_operation){
        .action = TUTTI_AWAIT_INPUT, .descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    connections->transport = connections->config->nic != NULL ? &tutti_rdma : &tutti_tcp;
    if (connections->wakeup.descriptor < 0) {
        return TUTTI_FAIL_ERRNO(error, "creating an eventfd");
    }
    connections->mismatch.peer = -1;
    connections->request_count = (4 * ranks + 64) * 2 * TUTTI_LAG_LIMIT;
    connections->table =
        (struct tutti_connection **)calloc(ranks * TUTTI_CHANNELS, sizeof *connections->table);
    connections->requests = calloc(connections->request_count, sizeof *connections->requests);
    connections->header_buffers =
        tutti_allocate_pages(connections->request_count * sizeof *connections->header_buffers);
    if (connections->table == NULL || connections->requests == NULL ||
        connections->header_buffers == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    TUTTI_TRY(tutti_loop_create(&connections->loop, true, error));
    return connections->transport->start(connections, error);
}

void tutti_connections_cut(struct tutti_connections *connections)
{
    for (struct tutti_connection *conn = connections->all; conn != NULL; conn = conn->next) {
        shutdown(conn->sockets[1], SHUT_RDWR);
    }
    while (connections->all != NULL) {
        struct tutti_connection *conn = connections->all;
        connections->all = conn->next;
        connections->transport->close(conn);
        tutti_close(&conn->sockets[1]);
        tutti_reader_release(&conn->reader);
        free(conn);
    }
}

void tutti_connections_close(struct tutti_connections *connections)
{
    if (connections->loop != NULL) {
        tutti_loop_destroy(connections->loop);
    }
    if (connections->transport->stop != NULL) {
        connections->transport->stop(connections);
    }
    tutti_close(&connections->wakeup.descriptor);
    free((void *)connections->table);
    free(connections->requests);
    free(connections->header_buffers);
}

static void set_close_reason(struct tutti_connection *conn, const char *what, const char *detail)
{
    const struct tutti_contact *contact = &conn->connections->config->contacts[conn->peer];
    tutti_error_set(&conn->close_reason, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s%s", conn->peer,
                    contact->process.pid, contact->process.host, what, detail);
}

static void receive_close_reason(struct tutti_connection *conn)
{
    if (conn->close_reason.status != TUTTI_OK) {
        return;
    }
    errno = 0;
    enum tutti_reception got =
        tutti_reader_read(&conn->reader, conn->sockets[1], TUTTI_HANDSHAKE_LIMIT);
    if (got == TUTTI_GOT_FRAME) {
        tutti_frame_failure(&conn->reader, &conn->close_reason);
    } else if (got == TUTTI_GOT_END) {
        conn->is_unreachable = tutti_means_unreachable(errno);
        set_close_reason(
            conn, conn->is_unreachable ? TUTTI_UNREACHABLE_TEXT : "exited or was killed", "");
    }
}

/* The close reason comes on the other socket, so it may be a moment behind. */
tutti_status tutti_connection_fail(struct tutti_connection *conn, const char *cause,
                                   struct tutti_error *error)
{
    if (conn->close_reason.status == TUTTI_OK && cause == NULL) {
        set_close_reason(conn, TUTTI_UNREACHABLE_TEXT, "");
    }
    if (conn->close_reason.status == TUTTI_OK) {
        poll(&(struct pollfd){conn->sockets[1], POLLIN, 0}, 1, 100);
        receive_close_reason(conn);
    }
    if (conn->close_reason.status == TUTTI_OK) {
        set_close_reason(conn, "can no longer be reached: ", cause);
    }
    *error = conn->close_reason;
    return error->status;
}

static void note_awaited(struct tutti_connections *connections, int peer)
{
    connections->is_stuck = true;
    connections->awaited[peer / 64] |= 1ULL << peer % 64;
}

static void clear_awaited(struct tutti_connections *connections)
{
    for (int word = 0; connections->is_stuck && word * 64 < connections->config->ranks; word++) {
        connections->awaited[word] = 0;
    }
    connections->is_stuck = false;
}

static bool keeps_going(void *connections)
{
    return !*((const struct tutti_connections *)connections)->stopping;
}

/* A peer that does not answer may have sent all that it had to, so that alone is no failure. */
static tutti_status connect_to_peer(struct tutti_connection *conn, struct tutti_error *error)
{
    struct tutti_connections *connections = conn->connections;
    struct tutti_handshake handshake = {.rank = connections->config->rank,
                                        .courier = connections->courier,
                                        .channel = conn->channel};
    struct tutti_connector connector = {.identity = connections->acceptor->handler.identity,
                                        .hello = &handshake,
                                        .hello_bytes = sizeof handshake,
                                        .interrupt = -1,
                                        .keeps_going = keeps_going,
                                        .context = connections};
    TUTTI_TRY(connections->transport->open(conn, &handshake, error));
    tutti_connector_aim(&connector, &connections->config->contacts[conn->peer].addresses);
    note_awaited(connections, conn->peer);
    tutti_status status = tutti_connect(&connector, error);
    if (status == TUTTI_ERROR_SYSTEM) {
        return status;
    }
    conn->sockets[1] = connector.connection;
    if (status != TUTTI_OK) {
        conn->close_reason = *error;
    } else if (connector.connection < 0) {
        set_close_reason(conn, "is gone, or cannot be reached at ", connector.tried);
    } else if (connections->config->socket_bytes > 0) {
        setsockopt(connector.connection, SOL_SOCKET, SO_SNDBUF, &connections->config->socket_bytes,
                   sizeof(int));
    }
    connections->opened += connector.connection >= 0;
    return TUTTI_OK;
}

/* Gives the connection to that peer, and makes it if there is none. */
static tutti_status get_connection(struct tutti_connections *connections, int peer,
                                   enum tutti_channel channel, struct tutti_connection **conn,
                                   struct tutti_error *error)
{
    struct tutti_connection **entry = &connections->table[peer * TUTTI_CHANNELS + channel];
    if (*entry == NULL) {
        *entry = malloc(sizeof **entry);
        if (*entry == NULL) {
            return TUTTI_FAIL_MEMORY(error);
        }
        **entry = (struct tutti_connection){.connections = connections,
                                            .peer = peer,
                                            .channel = channel,
                                            .sockets = {-1, -1},
                                            .next = connections->all};
        connections->all = *entry;
        TUTTI_TRY(connect_to_peer(*entry, error));
    }
    *conn = *entry;
    return TUTTI_OK;
}

tutti_status tutti_connections_post(struct tutti_connections *connections,
                                    const struct tutti_net_transfer *transfer,
                                    enum tutti_channel channel,
                                    const struct tutti_net_request *request,
                                    struct tutti_error *error)
{
    struct tutti_connection *conn;
    TUTTI_TRY(get_connection(connections, (int)transfer->peer, channel, &conn, error));
    if (connections->spare == NULL && connections->unused == connections->request_count) {
        return TUTTI_FAIL(error, TUTTI_ERROR_INTERNAL, "the bridge has run out of requests");
    }
    struct tutti_net_request *copy = connections->spare != NULL
                                         ? connections->spare
                                         : &connections->requests[connections->unused++];
    connections->spare = copy->next;
    *copy = *request;
    copy->header_buffer = &connections->header_buffers[copy - connections->requests];
    *copy->header_buffer =
        transfer->is_send ? request->header : (struct tutti_net_header){.bytes = UINT64_MAX};
    tutti_request_queue_add(&conn->queues[transfer->is_send], copy);
    connections->has_moved = true;
    return TUTTI_OK;
}

/* Only the first courier receives a header for every message, so only it can number them. */
static tutti_status take_header(struct tutti_connection *conn,
                                const struct tutti_net_request *request, struct tutti_error *error)
{
    struct tutti_connections *connections = conn->connections;
    conn->headers++;
    if (memcmp(request->header_buffer, &request->header, sizeof request->header) == 0) {
        return TUTTI_OK;
    }
    connections->mismatch = (struct tutti_mismatch){
        .peer = conn->peer, .ours = request->header, .theirs = *request->header_buffer};
    connections->mismatch.message = connections->courier == 0 ? conn->headers : 0;
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "rank %d is in another call", conn->peer);
}

tutti_status tutti_connection_advance(struct tutti_connection *conn, bool sends, size_t bytes,
                                      struct tutti_error *error)
{
    struct tutti_connections *connections = conn->connections;
    struct tutti_position *position = &conn->queues[sends].moved;
    connections->has_moved = true;
    connections->sent += sends ? (long long)bytes : 0;
    while (bytes > 0 && position->request != NULL) {
        struct tutti_net_request *request = position->request;
        size_t span = tutti_position_span(*position).iov_len;
        size_t part = bytes < span ? bytes : span;
        if (!sends && tutti_position_is_in_header(*position) && part == span) {
            TUTTI_TRY(take_header(conn, request, error));
        }
        bytes -= part;
        tutti_position_advance(position, part);
        if (position->request != request) {
            request->next = connections->finished;
            connections->finished = request;
        }
    }
    return bytes == 0 ? TUTTI_OK
                      : tutti_connection_fail(conn, "it sent more than it was asked to", error);
}

const struct tutti_net_request *tutti_connections_take(struct tutti_connections *connections)
{
    struct tutti_net_request *request = connections->finished;
    if (request != NULL) {
        connections->finished = request->next;
        request->next = connections->spare;
        connections->spare = request;
    }
    return request;
}

static tutti_status pump(struct tutti_connection *conn, bool will_sleep, struct tutti_error *error)
{
    struct tutti_connections *connections = conn->connections;
    struct tutti_handshake handshake = {
        .rank = conn->peer, .courier = connections->courier, .channel = conn->channel};
    bool needs_inbound =
        will_sleep || conn->queues[0].moved.request != NULL || connections->config->nic != NULL;
    if (conn->sockets[0] < 0 && needs_inbound) {
        TUTTI_TRY(tutti_acceptor_find(connections->acceptor, &handshake, &conn->sockets[0], error));
        if (conn->sockets[0] >= 0 && connections->transport->accept != NULL) {
            TUTTI_TRY(connections->transport->accept(conn, &handshake, error));
        }
    }
    return connections->transport->pump(conn, will_sleep, error);
}

/* A queue pair takes a peer's early writes only once this end is connected too. So on RDMA a
 * connection for messages is made as soon as the peer has made its half. */
static tutti_status answer_senders(struct tutti_connections *connections, struct tutti_error *error)
{
    struct tutti_handshake theirs;
    struct tutti_connection *conn;
    while (connections->config->nic != NULL &&
           tutti_acceptor_get(connections->acceptor, connections->inbounds_seen, &theirs)) {
        connections->inbounds_seen++;
        if (theirs.courier == connections->courier && theirs.channel == TUTTI_FOR_MESSAGES &&
            theirs.rank < (uint32_t)connections->config->ranks) {
            TUTTI_TRY(
                get_connection(connections, (int)theirs.rank, TUTTI_FOR_MESSAGES, &conn, error));
            TUTTI_TRY(conn->sockets[1] >= 0 ? pump(conn, false, error) : TUTTI_OK);
            connections->has_moved = true;
        }
    }
    return TUTTI_OK;
}

/* Fails if a peer that the courier waits for has left or is unreachable. TCP data that the peer
 * sent before it left may still be on its way, and then the end of that socket reports the failure.
 * Anything else that it did has arrived by the next poll. */
static tutti_status poll_peer(struct tutti_connection *conn, struct tutti_error *error)
{
    bool may_come = conn->connections->config->nic == NULL && conn->sockets[0] >= 0 &&
                    conn->queues[1].moved.request == NULL && conn->unsent == 0 &&
                    !conn->is_unreachable;
    if (conn->peer_has_left && !may_come) {
        return tutti_connection_fail(conn, "", error);
    }
    int cause = 0;
    getsockopt(conn->sockets[0], SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    /* Keep-alives do not watch a socket with unacknowledged bytes, such as a welcome. */
    if (tutti_means_unreachable(cause) || tutti_socket_is_unreachable(conn->sockets[0]) ||
        tutti_socket_is_unreachable(conn->sockets[1])) {
        return tutti_connection_fail(conn, NULL, error);
    }
    conn->peer_has_left = conn->close_reason.status != TUTTI_OK;
    note_awaited(conn->connections, conn->peer);
    return TUTTI_OK;
}

static tutti_status reap(struct tutti_connections *connections, double seconds,
                         struct tutti_error *error)
{
    struct tutti_operation *operation;
    if (seconds > 0 && !connections->wakeup_is_armed) {
        connections->wakeup_is_armed = true;
        tutti_loop_start(connections->loop, &connections->wakeup);
    }
    for (; (operation = tutti_loop_next(connections->loop, seconds)) != NULL; seconds = 0) {
        if (operation == &connections->wakeup) {
            eventfd_read(operation->descriptor, &(eventfd_t){0});
            connections->wakeup_is_armed = false;
            connections->has_moved = true;
        } else {
            TUTTI_TRY(connections->transport->finish(connections, operation, error));
        }
    }
    return TUTTI_OK;
}

static bool has_work(const struct tutti_connection *conn)
{
    return conn->queues[0].moved.request != NULL || conn->queues[1].moved.request != NULL ||
           conn->unsent > 0;
}

tutti_status tutti_connections_run(struct tutti_connections *connections, double seconds,
                                   struct tutti_error *error)
{
    TUTTI_TRY(answer_senders(connections, error));
    for (struct tutti_connection *conn = connections->all; conn != NULL; conn = conn->next) {
        TUTTI_TRY(has_work(conn) ? pump(conn, seconds > 0, error) : TUTTI_OK);
    }
    TUTTI_TRY(reap(connections, connections->has_moved ? 0 : seconds, error));
    if (connections->has_moved) {
        clear_awaited(connections);
    }
    if (connections->has_moved || seconds == 0 || tutti_seconds() < connections->next_check) {
        return TUTTI_OK;
    }
    connections->next_check = tutti_seconds() + POLL_SECONDS;
    if (connections->config->nic != NULL && connections->courier == 0) {
        TUTTI_TRY(tutti_nic_take_events(connections->config->nic, error));
    }
    for (struct tutti_connection *conn = connections->all; conn != NULL; conn = conn->next) {
        receive_close_reason(conn);
        /* A mismatch fails this rank even if it has nothing left to exchange with that peer. */
        if (conn->close_reason.status == TUTTI_ERROR_USAGE) {
            return tutti_connection_fail(conn, "", error);
        }
        TUTTI_TRY(has_work(conn) ? poll_peer(conn, error) : TUTTI_OK);
    }
    return TUTTI_OK;
}

void tutti_connections_wake(const struct tutti_connections *connections)
{
    eventfd_write(connections->wakeup.descriptor, 1);
}
