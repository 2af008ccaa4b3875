/*
 * One courier's connections to ranks on other nodes. They carry requests (request.h), and interpret
 * only the headers. A connection joins two ranks on one channel, and is made when it is first
 * needed.
 *
 * It has two sockets: each end connects to the other, and sends on the socket that it made. So two
 * connects cannot collide, a connect is accepted whether or not the peer has reached that call, and
 * either end notices if the other is gone.
 *
 * The courier owns all of this. Other threads may only call tutti_connections_wake and read the
 * atomic fields.
 */
#pragma once

#include <stdatomic.h>

#include "base/loop.h"
#include "base/ranks.h"
#include "multinode/bridge/acceptor.h"
#include "multinode/bridge/request.h"
#include "multinode/rdma/nic.h"

/* Each has its own connections, so that neither holds up the other. */
enum tutti_channel {
    TUTTI_FOR_COLLECTIVES,
    TUTTI_FOR_MESSAGES,
    TUTTI_CHANNELS
};

/* How to reach a rank, and how to name it. */
struct tutti_contact {
    struct tutti_addresses addresses;
    struct tutti_process process;
};

/* What all of a rank's couriers share. */
struct tutti_net_config {
    int rank;
    int ranks;
    const struct tutti_contact *contacts;
    char *depot;
    size_t depot_bytes;
    const struct tutti_nic_port *nic; /* NULL for TCP */
    const struct ibv_mr *depot_region;
    bool depot_is_on_gpu;
    bool flushes; /* the depot is on a GPU that may see a completion before the data */
    bool zero_copy;
    int socket_bytes; /* or TUTTI_UNSET */
};

struct tutti_connection {
    struct tutti_connections *connections;
    int peer;
    enum tutti_channel channel;
    int sockets[2];                       /* to receive and to send; -1 while there is none */
    struct tutti_request_queue queues[2]; /* likewise */
    struct tutti_reader reader; /* for the peer's close reason, which comes on the sending socket */
    struct tutti_error close_reason;
    bool peer_has_left;  /* the close reason came before the latest poll of the peer */
    bool is_unreachable; /* its machine does not answer, so no socket will end */
    uint64_t headers;    /* the number received */
    size_t unsent;       /* bytes that the socket has taken, but has not transmitted yet */
    void *state;         /* the transport's */
    struct tutti_connection *next;
};

/* TCP or RDMA. `accept` and `stop` may be NULL. */
struct tutti_transport {
    tutti_status (*start)(struct tutti_connections *connections, struct tutti_error *error);
    /* `open` runs before connecting to the peer, and `accept` once the peer has connected. */
    tutti_status (*open)(struct tutti_connection *conn, struct tutti_handshake *ours,
                         struct tutti_error *error);
    tutti_status (*accept)(struct tutti_connection *conn, const struct tutti_handshake *theirs,
                           struct tutti_error *error);
    /* Starts what I/O it can, on a connection that has requests or unsent bytes. With `will_sleep`,
     * any later progress must end an operation of the loop, to wake the courier. */
    tutti_status (*pump)(struct tutti_connection *conn, bool will_sleep, struct tutti_error *error);
    /* Handles an operation of the loop that has ended. */
    tutti_status (*finish)(struct tutti_connections *connections, struct tutti_operation *operation,
                           struct tutti_error *error);
    /* These two undo as much as was made. */
    void (*close)(struct tutti_connection *conn);
    void (*stop)(struct tutti_connections *connections);
};

extern const struct tutti_transport tutti_tcp;
extern const struct tutti_transport tutti_rdma;

/* A received header that differs from the expected one: the two ranks are in different calls. */
struct tutti_mismatch {
    int peer; /* or -1 */
    struct tutti_net_header ours;
    struct tutti_net_header theirs;
    uint64_t message; /* its number between the two ranks, if it is known */
};

/* The owner fills in the first four fields, and zeroes the rest. */
struct tutti_connections {
    const struct tutti_net_config *config;
    struct tutti_acceptor *acceptor;
    const atomic_bool *stopping;
    uint32_t courier;

    const struct tutti_transport *transport;
    void *state; /* the transport's */
    struct tutti_loop *loop;
    struct tutti_operation wakeup;
    struct tutti_connection **table; /* by peer and channel */
    struct tutti_connection *all;
    size_t request_count;
    struct tutti_net_request *requests;
    struct tutti_net_header *header_buffers; /* one for each request */
    size_t unused;                           /* the first request that has never been used */
    struct tutti_net_request *spare;         /* a list of free ones */
    struct tutti_net_request *finished;
    size_t unsent;  /* of all connections */
    bool has_moved; /* there has been progress since the courier cleared this */
    bool is_stuck;  /* `awaited` is not empty */
    bool wakeup_is_armed;
    uint32_t inbounds_seen;
    double next_check;
    struct tutti_mismatch mismatch;
    atomic_llong opened;                     /* connections */
    atomic_llong sent;                       /* bytes */
    atomic_ullong awaited[TUTTI_RANK_WORDS]; /* the peers that it is stuck on */
};

TUTTI_MUST_CHECK tutti_status tutti_connections_open(struct tutti_connections *connections,
                                                     struct tutti_error *error);

/* Closes every connection. The courier calls it as it exits. */
void tutti_connections_cut(struct tutti_connections *connections);

/* Frees the rest, once the courier has been joined. */
void tutti_connections_close(struct tutti_connections *connections);

/* Queues a copy of the request, and connects first if it must. The pool has a request for each ring
 * slot of each transfer of any net op. */
TUTTI_MUST_CHECK tutti_status tutti_connections_post(struct tutti_connections *connections,
                                                     const struct tutti_net_transfer *transfer,
                                                     enum tutti_channel channel,
                                                     const struct tutti_net_request *request,
                                                     struct tutti_error *error);

/* Moves what it can, and sets `has_moved` if that is anything. Else it waits for up to
 * `seconds`. */
TUTTI_MUST_CHECK tutti_status tutti_connections_run(struct tutti_connections *connections,
                                                    double seconds, struct tutti_error *error);

/* A request that has been sent or filled, or NULL. It lasts until the next post. */
const struct tutti_net_request *tutti_connections_take(struct tutti_connections *connections);

/* Whether the bytes of all sent requests have left this machine. A call must not end before that:
 * once the process has gone, Linux soon drops the bytes that a late receiver has no room for. */
static inline bool tutti_connections_are_flushed(const struct tutti_connections *connections)
{
    return connections->unsent == 0;
}

void tutti_connections_wake(const struct tutti_connections *connections);

/* ---- For the transports ---- */

/* That many bytes of the queue have been sent, or have come. */
TUTTI_MUST_CHECK tutti_status tutti_connection_advance(struct tutti_connection *conn, bool sends,
                                                       size_t bytes, struct tutti_error *error);

/* For a connection that has broken. The error is the peer's close reason if there is one, and else
 * `cause`. A NULL cause means that the peer's machine is unreachable. */
tutti_status tutti_connection_fail(struct tutti_connection *conn, const char *cause,
                                   struct tutti_error *error);
