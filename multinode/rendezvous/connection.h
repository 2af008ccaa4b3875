/*
 * One of a hub's connections, with a backlog for what the socket cannot take at once. The hub owns
 * it, and uses it under its lock.
 */
#pragma once

#include "multinode/rendezvous/round.h"

struct tutti_hub_connection {
    int socket; /* -1 once it has ended */
    struct tutti_reader reader;
    struct tutti_record record; /* of the rank at its other end, if that is known */
    bool leads_up;              /* to the root */
    unsigned char *backlog;
    size_t queued;
    size_t sent;
    struct tutti_hub_connection *next;
};

/* Takes the socket over. Returns NULL, and closes it, if there is no memory. */
struct tutti_hub_connection *tutti_hub_connection_create(int socket, bool leads_up);
void tutti_hub_connection_destroy(struct tutti_hub_connection *conn);

/* Adds a frame to the backlog. If that fails, the connection's next read finds its end. */
void tutti_hub_connection_send(struct tutti_hub_connection *conn, struct tutti_frame_header header,
                               const void *payload);
void tutti_hub_connection_flush(struct tutti_hub_connection *conn);

static inline bool tutti_hub_connection_has_backlog(const struct tutti_hub_connection *conn)
{
    return conn->socket >= 0 && conn->sent < conn->queued;
}
