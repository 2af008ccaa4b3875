/* The connections that peers have made to a rank. Data only comes in on them, so the way back is
 * free for a farewell at any time. Any thread may use a lobby. */
#pragma once

#include "multinode/tcp/listener.h"

/* The hello of a connection for data. */
struct tutti_handshake {
    uint32_t rank;
    uint32_t courier;
    uint32_t channel;
    uint64_t transport[6]; /* whatever its transport has to say */
};

enum {
    TUTTI_STATUS_LIMIT = 2048
};

struct tutti_inbound;

struct tutti_acceptor {
    struct tutti_handler handler;
    struct tutti_listener *listener;
    int status_file; /* a file that any caller with an empty hello is shown */
    pthread_mutex_t lock;
    struct tutti_inbound *inbounds;
    struct tutti_error close_reason;
    struct tutti_error pending_error; /* that the door has had with a peer */
};

void tutti_acceptor_open(struct tutti_acceptor *acceptor, struct tutti_listener *listener,
                         struct tutti_identity identity, int status_file);

/* Finds the guest with the greeting's rank, courier and channel, and fills in the rest. Gives -1 if
 * it has not come. The lobby keeps the socket open until it closes. */
TUTTI_MUST_CHECK tutti_status tutti_acceptor_find(struct tutti_acceptor *acceptor,
                                                  struct tutti_handshake *handshake, int *socket,
                                                  struct tutti_error *error);

/* Tells all guests, and all who come later. Returns false if that has been done before. */
bool tutti_acceptor_leave(struct tutti_acceptor *acceptor, const struct tutti_error *close_reason);

void tutti_acceptor_close(struct tutti_acceptor *acceptor);
