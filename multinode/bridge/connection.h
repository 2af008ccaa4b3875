/*
 * One courier's connections to other nodes, which carry parcels and read only their labels. A
 * wire joins two ranks on one channel, and is made when it is first needed. Each end calls the
 * other, and sends on the socket that it made: so calls cannot cross, a call is answered
 * whether or not the peer has got that far, and either end notices if the other is gone.
 */
#pragma once

#include <stdatomic.h>

#include "base/loop.h"
#include "base/ranks.h"
#include "multinode/bridge/acceptor.h"
#include "multinode/bridge/request.h"
#include "multinode/rdma/nic.h"

/* They are apart so that neither holds up the other. */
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
    bool flushes; /* the depot is on a GPU that may see a completion before the data */
    bool zero_copy;
    int socket_bytes; /* or TUTTI_UNSET */
};

struct tutti_connection {
    struct tutti_connections *connections;
    int peer;
    enum tutti_channel channel;
    int sockets[2]; /* to receive and to send; -1 while there is none */
    struct tutti_request_queue queues[2];
    struct tutti_reader reader; /* for the peer's farewell */
    struct tutti_error close_reason;
    bool peer_has_left;  /* the farewell is from before the latest check */
    bool is_unreachable; /* its machine does not answer, so no socket will end */
    uint64_t headers;    /* that have come */
    size_t unsent;       /* bytes that the socket has taken, but has not transmitted yet */
    void *state;         /* the transport's */
    struct tutti_connection *next;
};

struct tutti_transport {
    tutti_status (*start)(struct tutti_connections *connections, struct tutti_error *error);
    /* Before the wire calls its peer, and once the peer's call has come. */
    tutti_status (*open)(struct tutti_connection *conn, struct tutti_handshake *ours,
                         struct tutti_error *error);
    tutti_status (*accept)(struct tutti_connection *conn, const struct tutti_handshake *theirs,
                           struct tutti_error *error);
    /* For a wire that has parcels or unsent bytes. With `will_sleep`, whatever happens next to a
     * parcel must end an operation. */
    tutti_status (*pump)(struct tutti_connection *conn, bool will_sleep, struct tutti_error *error);
    tutti_status (*finish)(struct tutti_connections *connections, struct tutti_operation *operation,
                           struct tutti_error *error);
    /* These two undo as much as was made. */
    void (*close)(struct tutti_connection *conn);
    void (*stop)(struct tutti_connections *connections);
};

extern const struct tutti_transport tutti_tcp;
extern const struct tutti_transport tutti_rdma;

/* A label that was not as expected. */
struct tutti_mismatch {
    int peer; /* or -1 */
    struct tutti_net_header ours;
    struct tutti_net_header theirs;
    uint64_t message; /* its number between the two ranks, if it is known */
};

/* It starts zeroed but for its first four fields. Only tutti_connections_wake, the counts and
 * `awaited` are for other threads than the courier's. */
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
    struct tutti_net_header *images;
    size_t unused; /* the first parcel that has never been taken */
    struct tutti_net_request *spare;
    struct tutti_net_request *finished;
    size_t unsent; /* of all wires */
    bool has_moved;
    bool is_stuck;
    bool wakeup_is_armed;
    double next_check;
    struct tutti_mismatch mismatch;
    atomic_llong opened;
    atomic_llong sent;
    atomic_ullong awaited[TUTTI_RANK_WORDS]; /* the peers that it is stuck on */
};

TUTTI_MUST_CHECK tutti_status tutti_connections_open(struct tutti_connections *connections,
                                                     struct tutti_error *error);

/* On the courier's thread, at its end. */
void tutti_connections_cut(struct tutti_connections *connections);
void tutti_connections_close(struct tutti_connections *connections);

/* Queues a copy of the parcel. There is room for a ring of them on each port of any order. */
TUTTI_MUST_CHECK tutti_status tutti_connections_post(struct tutti_connections *connections,
                                                     const struct tutti_net_transfer *transfer,
                                                     enum tutti_channel channel,
                                                     const struct tutti_net_request *request,
                                                     struct tutti_error *error);

/* Moves what it can, and sets `has_moved` if that is anything. Else it waits for up to `seconds`.
 */
TUTTI_MUST_CHECK tutti_status tutti_connections_run(struct tutti_connections *connections,
                                                    double seconds, struct tutti_error *error);

/* A parcel that has been sent or filled, or NULL. It lasts until the next post. */
const struct tutti_net_request *tutti_connections_take(struct tutti_connections *connections);

/* Whether the bytes of all sent parcels have left this machine. A call must not end before that:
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

/* The wire has broken. Gives the peer's farewell if there is one, and else the cause, which is NULL
 * for silence. */
tutti_status tutti_connection_fail(struct tutti_connection *conn, const char *cause,
                                   struct tutti_error *error);
