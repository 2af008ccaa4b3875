/* The inside of a mesh: its connections, and what the control thread does with their frames. All of
 * it is under the control lock. */
#pragma once

#include "base/ranks.h"
#include "ipc/sockets/control.h"
#include "ipc/sockets/frame.h"
#include "ipc/sockets/mesh.h"

struct tutti_link {
    struct tutti_watch watch;
    struct tutti_mesh *mesh;
    int rank; /* -1 until its hello has come */
    struct tutti_link *next;
    bool has_sent_hello; /* so the other end knows this rank, and is owed a farewell */
};

struct tutti_queued_frame {
    struct tutti_frame frame;
    struct tutti_queued_frame *next;
};

struct tutti_hello {
    int32_t rank;
    int32_t ranks;
    struct tutti_process process;
};

struct tutti_peer {
    struct tutti_link *link; /* set once its hello has come */
    struct tutti_hello hello;
    struct tutti_queued_frame *inbox;
    bool gone;
    char close_reason[400];
    struct tutti_error peer_error;
};

struct tutti_mesh {
    struct tutti_identity identity;
    int rank;
    int ranks;
    int names[TUTTI_NODE_RANKS];
    double timeout;
    double last_call; /* for a peer's word that is awaited; 0 until one is */
    uint32_t exchanges;
    bool left;
    bool has_sent_error;
    struct tutti_error pending_error; /* what the control thread has found wrong */
    uint64_t *departures;
    struct tutti_link listener;
    struct tutti_link *links;
    struct tutti_peer peers[TUTTI_NODE_RANKS];
};

/* Takes the connection over, and greets whoever is at its other end if `sends_hello`. */
TUTTI_MUST_CHECK tutti_status tutti_link_add(struct tutti_mesh *mesh, int connection,
                                             bool sends_hello, struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_link_listen(struct tutti_mesh *mesh, struct tutti_error *error);

/* Returns false, with errno set, on failure. */
bool tutti_link_send(const struct tutti_link *link, enum tutti_topic topic, const void *payload,
                     size_t bytes, int descriptor);

/* Asks the control thread to close it. */
void tutti_link_shut(const struct tutti_link *link);

/* Fails if a peer whose bit is set has gone, and says how. */
TUTTI_MUST_CHECK tutti_status tutti_link_check(const struct tutti_mesh *mesh, uint32_t ranks,
                                               struct tutti_error *error);
