/* Queues and flushes the frames of a hub's connection. */
#include "multinode/rendezvous/connection.h"

#include <errno.h>
#include <stdlib.h>

#include "base/descriptors.h"

struct tutti_hub_connection *tutti_hub_connection_create(int socket, bool leads_up)
{
    struct tutti_hub_connection *conn = malloc(sizeof *conn);
    if (conn == NULL) {
        tutti_close(&socket);
        return NULL;
    }
    *conn = (struct tutti_hub_connection){.socket = socket, .leads_up = leads_up};
    return conn;
}

void tutti_hub_connection_destroy(struct tutti_hub_connection *conn)
{
    tutti_close(&conn->socket);
    tutti_reader_release(&conn->reader);
    free(conn->backlog);
    free(conn);
}

void tutti_hub_connection_send(struct tutti_hub_connection *conn, struct tutti_frame_header header,
                               const void *payload)
{
    unsigned char *grown = realloc(conn->backlog, conn->queued + sizeof header + header.length);
    if (grown == NULL) {
        shutdown(conn->socket, SHUT_RDWR);
        return;
    }
    memcpy(grown + conn->queued, &header, sizeof header);
    memcpy(grown + conn->queued + sizeof header, payload, header.length);
    conn->backlog = grown;
    conn->queued += sizeof header + header.length;
}

void tutti_hub_connection_flush(struct tutti_hub_connection *conn)
{
    if (!tutti_hub_connection_has_backlog(conn)) {
        return;
    }
    ssize_t sent = send(conn->socket, conn->backlog + conn->sent, conn->queued - conn->sent,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    conn->sent += sent > 0 ? (size_t)sent : 0;
    if (conn->sent == conn->queued || (sent < 0 && errno != EAGAIN)) {
        conn->sent = 0;
        conn->queued = 0;
    }
}
