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
#include "multinode/bridge/lobby.h"
#include "multinode/bridge/nic.h"
#include "multinode/bridge/parcels.h"

/* They are apart so that neither holds up the other. */
enum tutti_channel {
    TUTTI_FOR_COLLECTIVES,
    TUTTI_FOR_MESSAGES,
    TUTTI_CHANNELS
};

/* How to reach a rank, and how to name it. */
struct tutti_contact {
    struct tutti_addresses addresses;
    int32_t process;
    char host[68];
};

/* What all of a rank's couriers share. */
struct tutti_post {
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

struct tutti_wire {
    struct tutti_wires *wires;
    int peer;
    enum tutti_channel channel;
    int sockets[2]; /* to receive and to send; -1 while there is none */
    struct tutti_parcels queues[2];
    struct tutti_reader reader; /* for the peer's farewell */
    struct tutti_error farewell;
    bool is_deserted; /* the farewell is from before the latest check */
    bool is_silent;   /* its machine does not answer, so no socket will end */
    uint64_t labels;  /* that have come */
    size_t unsent;    /* bytes that the socket has taken, but has not transmitted yet */
    void *state;      /* the transport's */
    struct tutti_wire *next;
};

struct tutti_transport {
    tutti_status (*start)(struct tutti_wires *wires, struct tutti_error *error);
    /* Before the wire calls its peer, and once the peer's call has come. */
    tutti_status (*open)(struct tutti_wire *wire, struct tutti_greeting *ours,
                         struct tutti_error *error);
    tutti_status (*meet)(struct tutti_wire *wire, const struct tutti_greeting *theirs,
                         struct tutti_error *error);
    /* For a wire that has parcels or unsent bytes. With `dozing`, whatever happens next to a parcel
     * must end an operation. */
    tutti_status (*pump)(struct tutti_wire *wire, bool dozing, struct tutti_error *error);
    tutti_status (*finish)(struct tutti_wires *wires, struct tutti_operation *operation,
                           struct tutti_error *error);
    /* These two undo as much as was made. */
    void (*close)(struct tutti_wire *wire);
    void (*stop)(struct tutti_wires *wires);
};

extern const struct tutti_transport tutti_tcp;
extern const struct tutti_transport tutti_rdma;

/* A label that was not as expected. */
struct tutti_dispute {
    int peer; /* or -1 */
    struct tutti_label ours;
    struct tutti_label theirs;
    uint64_t message; /* its number between the two ranks, if it is known */
};

/* It starts zeroed but for its first four fields. Only tutti_wires_wake, the counts and `awaited`
 * are for other threads than the courier's. */
struct tutti_wires {
    const struct tutti_post *post;
    struct tutti_lobby *lobby;
    const atomic_bool *stopping;
    uint32_t courier;

    const struct tutti_transport *transport;
    void *state; /* the transport's */
    struct tutti_loop *loop;
    struct tutti_operation doorbell;
    struct tutti_wire **table; /* by peer and channel */
    struct tutti_wire *all;
    size_t parcel_count;
    struct tutti_parcel *parcels;
    struct tutti_label *images;
    size_t unused; /* the first parcel that has never been taken */
    struct tutti_parcel *spare;
    struct tutti_parcel *finished;
    size_t unsent; /* of all wires */
    bool has_moved;
    bool is_stuck;
    bool doorbell_is_armed;
    double next_check;
    struct tutti_dispute dispute;
    atomic_llong connections;
    atomic_llong sent;
    atomic_ullong awaited[TUTTI_RANK_WORDS]; /* the peers that it is stuck on */
};

TUTTI_MUST_CHECK tutti_status tutti_wires_open(struct tutti_wires *wires,
                                               struct tutti_error *error);

/* On the courier's thread, at its end. */
void tutti_wires_cut(struct tutti_wires *wires);
void tutti_wires_close(struct tutti_wires *wires);

/* Queues a copy of the parcel. There is room for a ring of them on each port of any order. */
TUTTI_MUST_CHECK tutti_status tutti_wires_post(struct tutti_wires *wires,
                                               const struct tutti_port *port,
                                               enum tutti_channel channel,
                                               const struct tutti_parcel *parcel,
                                               struct tutti_error *error);

/* Moves what it can, and sets `has_moved` if that is anything. Else it waits for up to `seconds`.
 */
TUTTI_MUST_CHECK tutti_status tutti_wires_run(struct tutti_wires *wires, double seconds,
                                              struct tutti_error *error);

/* A parcel that has been sent or filled, or NULL. It lasts until the next post. */
const struct tutti_parcel *tutti_wires_take(struct tutti_wires *wires);

/* Whether the bytes of all sent parcels have left this machine. A call must not end before that:
 * once the process has gone, Linux soon drops the bytes that a late receiver has no room for. */
static inline bool tutti_wires_are_flushed(const struct tutti_wires *wires)
{
    return wires->unsent == 0;
}

void tutti_wires_wake(const struct tutti_wires *wires);

/* ---- For the transports ---- */

/* That many bytes of the queue have been sent, or have come. */
TUTTI_MUST_CHECK tutti_status tutti_wire_advance(struct tutti_wire *wire, bool sends, size_t bytes,
                                                 struct tutti_error *error);

/* The wire has broken. Gives the peer's farewell if there is one, and else the cause, which is NULL
 * for silence. */
tutti_status tutti_wire_fail(struct tutti_wire *wire, const char *cause, struct tutti_error *error);
