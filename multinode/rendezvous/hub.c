/*
 * A hub's thread, its handling of each frame, and the listener callbacks that give it connections.
 * The control lock comes before the hub's lock.
 */
#include "multinode/rendezvous/hub.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/system.h"
#include "multinode/rendezvous/connection.h"
#include "multinode/tcp/keepalive.h"

#define FLUSH_SECONDS 0.5 /* that a failed and closing hub still tries to send its backlogs */

struct tutti_hub {
    struct tutti_handler handler;
    struct tutti_listener *listener;
    uint64_t number; /* random; it tells ranks whether they have the same hub */

    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t changed;
    int wakeup; /* -1 unless the thread runs */
    bool closing;
    bool is_unneeded;
    bool ended;
    struct tutti_error failure;
    double failure_time;
    struct tutti_hub_connection *conns;
    struct tutti_hub_connection *up; /* the one to the root, if there is one */
    struct tutti_record host;        /* the first rank of this process that has come */
    struct tutti_round round;
    uint32_t round_number;
    unsigned connections;
    unsigned frames;
};

static void send_to(struct tutti_hub *hub, struct tutti_hub_connection *conn,
                    enum tutti_frame_type type, uint32_t round_number, const void *payload,
                    size_t length)
{
    hub->frames++;
    tutti_hub_connection_send(
        conn, tutti_frame_header_of(hub->handler.identity, type, round_number, length), payload);
}

static void send_down(struct tutti_hub *hub, enum tutti_frame_type type, uint32_t round_number,
                      const void *payload, size_t length)
{
    for (struct tutti_hub_connection *conn = hub->conns; conn != NULL; conn = conn->next) {
        if (conn != hub->up) {
            send_to(hub, conn, type, round_number, payload, length);
        }
    }
}

static void fail(struct tutti_hub *hub, const struct tutti_error *failure)
{
    if (hub->failure.status != TUTTI_OK) {
        return;
    }
    hub->failure = *failure;
    hub->failure_time = tutti_seconds();
    for (struct tutti_hub_connection *conn = hub->conns; conn != NULL; conn = conn->next) {
        send_to(hub, conn, TUTTI_FRAME_FAILURE, 0, failure, tutti_error_bytes(failure));
    }
}

/* Sends the finished table down. A node's hub that has all the records itself has no use for the
 * root, and disconnects from it. */
static void publish(struct tutti_hub *hub)
{
    size_t bytes = (size_t)hub->round.ranks * hub->round.body_bytes;
    if (hub->up != NULL) {
        tutti_close(&hub->up->socket);
        hub->up = NULL;
    }
    for (size_t at = 0; at < bytes; at += TUTTI_FRAME_LIMIT) {
        size_t part = bytes - at < TUTTI_FRAME_LIMIT ? bytes - at : TUTTI_FRAME_LIMIT;
        send_down(hub, TUTTI_FRAME_TABLE, hub->round_number, hub->round.table + at, part);
    }
    tutti_round_clear(&hub->round);
    hub->round_number++;
}

/* Tells the other end which rank hosts this hub, so that it can name that rank if the connection
 * ends. The host itself is not told: it may be connecting to the root, which a frame would
 * interrupt. */
static void send_host(struct tutti_hub *hub, struct tutti_hub_connection *conn)
{
    if (conn != NULL && hub->host.ranks != 0 &&
        memcmp(&conn->record, &hub->host, sizeof hub->host) != 0) {
        send_to(hub, conn, TUTTI_FRAME_HOST, hub->round_number, &hub->host, sizeof hub->host);
    }
}

static void recognise_host(struct tutti_hub *hub, const struct tutti_record *record)
{
    struct tutti_process own = tutti_this_process();
    if (hub->host.ranks != 0 || memcmp(&record->process, &own, sizeof own) != 0) {
        return;
    }
    hub->host = *record;
    for (struct tutti_hub_connection *conn = hub->conns; conn != NULL; conn = conn->next) {
        send_host(hub, conn);
    }
}

static tutti_status take_record(struct tutti_hub *hub, struct tutti_hub_connection *conn,
                                struct tutti_error *error)
{
    const struct tutti_reader *frame = &conn->reader;
    uint32_t rank;
    TUTTI_TRY(tutti_round_add(&hub->round, frame->payload, frame->header.length, &rank, error));
    if (conn->record.ranks == 0) {
        conn->record = hub->round.records[rank];
    }
    recognise_host(hub, &hub->round.records[rank]);
    if (hub->round.present == hub->round.ranks) {
        publish(hub);
    } else if (hub->up != NULL) {
        send_to(hub, hub->up, TUTTI_FRAME_RECORD, hub->round_number, frame->payload,
                frame->header.length);
    }
    return TUTTI_OK;
}

static void answer_query(struct tutti_hub *hub, struct tutti_hub_connection *conn)
{
    char text[200];
    if (hub->up != NULL) {
        send_to(hub, hub->up, TUTTI_FRAME_WHO_IS_MISSING, hub->round_number, "", 0);
        return;
    }
    tutti_round_missing(&hub->round, text, sizeof text);
    send_to(hub, conn, TUTTI_FRAME_MISSING, hub->round_number, text, strlen(text));
}

/* A rank may have left because it had its table, which only the hub that makes the table knows. */
static tutti_status take_departure(struct tutti_hub *hub, const struct tutti_reader *frame,
                                   struct tutti_error *error)
{
    if (frame->header.sequence != hub->round_number) {
        return TUTTI_OK;
    }
    if (hub->up == NULL) {
        return tutti_frame_failure(frame, error);
    }
    send_to(hub, hub->up, TUTTI_FRAME_DEPARTURE, hub->round_number, frame->payload,
            frame->header.length);
    return TUTTI_OK;
}

static tutti_status take_frame(struct tutti_hub *hub, struct tutti_hub_connection *conn,
                               struct tutti_error *error)
{
    const struct tutti_frame_header *header = &conn->reader.header;
    uint32_t type = tutti_frame_is_for(header, hub->handler.identity) ? header->type : 0;
    hub->frames++;
    if (type == TUTTI_FRAME_FAILURE) {
        return tutti_frame_failure(&conn->reader, error);
    }
    if (type == TUTTI_FRAME_HOST) {
        tutti_record_take(&conn->record, &conn->reader);
    } else if (conn->leads_up && (type == TUTTI_FRAME_TABLE || type == TUTTI_FRAME_MISSING)) {
        if (type == TUTTI_FRAME_TABLE && header->sequence == hub->round_number) {
            tutti_round_clear(&hub->round);
            hub->round_number++;
        }
        send_down(hub, type, header->sequence, conn->reader.payload, header->length);
    } else if (!conn->leads_up && type == TUTTI_FRAME_WHO_IS_MISSING) {
        answer_query(hub, conn);
    } else if (!conn->leads_up && type == TUTTI_FRAME_DEPARTURE) {
        return take_departure(hub, &conn->reader, error);
    } else if (!conn->leads_up && type == TUTTI_FRAME_RECORD &&
               header->sequence == hub->round_number) {
        return take_record(hub, conn, error);
    } else {
        return TUTTI_FAIL(
            error, TUTTI_ERROR_REMOTE,
            "a peer sent a frame of type %u for round %u of the rendezvous, in round %u",
            header->type, header->sequence, hub->round_number);
    }
    return TUTTI_OK;
}

/* The loss of a client that has sent no record is no failure: it was only one of a rank's attempts
 * at several addresses. */
static void receive_frames(struct tutti_hub *hub, struct tutti_hub_connection *conn)
{
    struct tutti_error error;
    enum tutti_reception got = TUTTI_GOT_NOTHING;
    errno = 0;
    while (conn->socket >= 0 && hub->failure.status == TUTTI_OK &&
           (got = tutti_reader_read(&conn->reader, conn->socket, TUTTI_FRAME_LIMIT)) ==
               TUTTI_GOT_FRAME) {
        if (take_frame(hub, conn, &error) != TUTTI_OK) {
            fail(hub, &error);
        }
    }
    /* Keep-alives do not watch a connection on which a frame has not been acknowledged. */
    if (got == TUTTI_GOT_NOTHING && conn->leads_up && tutti_socket_is_unreachable(conn->socket)) {
        errno = ETIMEDOUT;
    } else if (got != TUTTI_GOT_END) {
        return;
    }
    if (conn->leads_up || conn->record.ranks != 0) {
        tutti_record_explain_loss(&conn->record, "the process that hosts the rendezvous", &error);
        fail(hub, &error);
    }
    tutti_close(&conn->socket);
}

/* Returns whether anything is still to be sent. */
static bool serve(struct tutti_hub *hub, struct pollfd *polls, size_t capacity, size_t *count)
{
    bool has_backlog = false;
    eventfd_read(hub->wakeup, &(eventfd_t){0});
    for (struct tutti_hub_connection *conn = hub->conns; conn != NULL; conn = conn->next) {
        receive_frames(hub, conn);
    }
    polls[0] = (struct pollfd){hub->wakeup, POLLIN, 0};
    *count = 1;
    for (struct tutti_hub_connection *conn = hub->conns; conn != NULL; conn = conn->next) {
        tutti_hub_connection_flush(conn);
        short events = (short)((hub->failure.status == TUTTI_OK ? POLLIN : 0) |
                               (tutti_hub_connection_has_backlog(conn) ? POLLOUT : 0));
        has_backlog |= tutti_hub_connection_has_backlog(conn);
        if (events != 0 && conn->socket >= 0 && *count < capacity) {
            polls[(*count)++] = (struct pollfd){conn->socket, events, 0};
        }
    }
    return has_backlog;
}

/* Without the lock, since the listener's callbacks take it. */
static void end(struct tutti_hub *hub)
{
    tutti_listener_remove(hub->listener, &hub->handler);
    tutti_listener_release(hub->listener);
    TUTTI_GUARD(&hub->lock);
    while (hub->conns != NULL) {
        struct tutti_hub_connection *conn = hub->conns;
        hub->conns = conn->next;
        tutti_hub_connection_destroy(conn);
    }
    tutti_round_clear(&hub->round);
    tutti_close(&hub->wakeup);
    tutti_log(TUTTI_LOG_INFO, "a hub has served %u connections with %u frames", hub->connections,
              hub->frames);
    hub->ended = true;
    pthread_cond_broadcast(&hub->changed);
}

/* Ranks that are done close their connections, which to the hub is a failure like any other. Its
 * last table must reach the slower ones all the same. */
static void *run(void *argument)
{
    struct tutti_hub *hub = argument;
    struct pollfd polls[TUTTI_MAX_RANKS + 64];
    size_t count;
    for (bool over = false; !over;) {
        pthread_mutex_lock(&hub->lock);
        bool has_backlog = serve(hub, polls, TUTTI_COUNT(polls), &count);
        bool failed = hub->failure.status != TUTTI_OK;
        over = (failed || hub->closing) &&
               (!has_backlog ||
                (failed && hub->closing && tutti_seconds() > hub->failure_time + FLUSH_SECONDS));
        hub->closing |= over;
        pthread_mutex_unlock(&hub->lock);
        poll(polls, count, over ? 0 : 100);
    }
    end(hub);
    return NULL;
}

/* Starts the thread, or wakes it if it runs. */
static tutti_status start(struct tutti_hub *hub, struct tutti_error *error)
{
    if (hub->wakeup >= 0) {
        eventfd_write(hub->wakeup, 1);
        return TUTTI_OK;
    }
    hub->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (hub->wakeup < 0) {
        return TUTTI_FAIL_ERRNO(error, "creating an eventfd");
    }
    if (tutti_thread_start(NULL, "tutti-hub", run, hub, error) != TUTTI_OK) {
        tutti_close(&hub->wakeup);
        return error->status;
    }
    return TUTTI_OK;
}

/* Under the lock. After the first round a new client can only belong to the next rendezvous with
 * this name, and is refused. */
static struct tutti_hub_connection *add_conn(struct tutti_hub *hub, int connection, bool leads_up)
{
    if (!hub->closing && hub->round_number == 0 && hub->failure.status == TUTTI_OK &&
        start(hub, &hub->failure) == TUTTI_OK) {
        struct tutti_hub_connection *conn = tutti_hub_connection_create(connection, leads_up);
        if (conn != NULL) {
            conn->next = hub->conns;
            hub->conns = conn;
            hub->connections++;
        }
        return conn;
    }
    if (hub->failure.status != TUTTI_OK && hub->round_number == 0 && !hub->is_unneeded) {
        tutti_frame_post_failure(connection, hub->handler.identity, &hub->failure);
    }
    tutti_close(&connection);
    return NULL;
}

/* The control thread cannot release a listener, so the hub's own thread is started to do it. */
static void end_unneeded(struct tutti_hub *hub)
{
    struct tutti_error ignored;
    TUTTI_GUARD(&hub->lock);
    hub->is_unneeded = true;
    hub->closing = hub->closing || start(hub, &ignored) == TUTTI_OK;
}

static void admit(struct tutti_handler *handler, int connection, const struct tutti_reader *hello)
{
    struct tutti_hub *hub = (struct tutti_hub *)handler;
    if (strcmp((char *)hello->payload, TUTTI_HELLO_UNNEEDED) == 0) {
        end_unneeded(hub);
        tutti_close(&connection);
        return;
    }
    TUTTI_GUARD(&hub->lock);
    struct tutti_hub_connection *conn = add_conn(hub, connection, false);
    if (conn != NULL) {
        tutti_listener_welcome(handler, connection, hub->number);
        send_host(hub, conn);
    }
}

static void take_error(struct tutti_handler *handler, const struct tutti_error *error)
{
    struct tutti_hub *hub = (struct tutti_hub *)handler;
    TUTTI_GUARD(&hub->lock);
    fail(hub, error);
    if (hub->wakeup >= 0) {
        eventfd_write(hub->wakeup, 1);
    }
}

tutti_status tutti_hub_open(struct tutti_hub **hub, struct tutti_listener *listener,
                            struct tutti_identity identity, struct tutti_error *error)
{
    uint64_t number;
    TUTTI_TRY(tutti_random(&number, sizeof number, error));
    struct tutti_hub *made = malloc(sizeof *made);
    if (made == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *made = (struct tutti_hub){
        .handler = {.identity = identity, .admit = admit, .on_error = take_error},
        .listener = tutti_listener_hold(listener),
        .number = number,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .wakeup = -1};
    tutti_listener_add(listener, &made->handler);
    *hub = made;
    return TUTTI_OK;
}

void tutti_hub_link(struct tutti_hub *hub, int connection)
{
    unsigned char record[sizeof(struct tutti_record) + TUTTI_RECORD_LIMIT];
    TUTTI_GUARD(&hub->lock);
    hub->up = add_conn(hub, connection, true);
    send_host(hub, hub->up);
    for (uint32_t rank = 0; hub->up != NULL && rank < hub->round.ranks; rank++) {
        size_t length = tutti_round_copy(&hub->round, rank, record);
        if (length > 0) {
            send_to(hub, hub->up, TUTTI_FRAME_RECORD, hub->round_number, record, length);
        }
    }
}

tutti_status tutti_hub_check(struct tutti_hub *hub, struct tutti_error *error)
{
    TUTTI_GUARD(&hub->lock);
    *error = hub->failure;
    return error->status;
}

bool tutti_hub_has_ended(struct tutti_hub *hub)
{
    TUTTI_GUARD(&hub->lock);
    return hub->ended;
}

void tutti_hub_close(struct tutti_hub *hub, const struct tutti_error *failure)
{
    if (hub == NULL) {
        return;
    }
    pthread_mutex_lock(&hub->lock);
    if (failure != NULL) {
        fail(hub, failure);
    }
    bool unused = hub->wakeup < 0 && !hub->ended;
    hub->closing = true;
    while (hub->wakeup >= 0) {
        eventfd_write(hub->wakeup, 1);
        pthread_cond_wait(&hub->changed, &hub->lock);
    }
    pthread_mutex_unlock(&hub->lock);
    if (unused) {
        end(hub);
    }
    pthread_mutex_destroy(&hub->lock);
    free(hub);
}
