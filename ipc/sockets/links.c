#include "ipc/sockets/links.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/ranks.h"
#include "base/system.h"

bool tutti_link_send(const struct tutti_link *link, enum tutti_topic topic, const void *payload,
                     size_t bytes, int descriptor)
{
    struct tutti_frame_header header =
        tutti_frame_header_of(link->mesh->identity, topic, link->mesh->exchanges, bytes);
    errno = EPIPE;
    return link->watch.descriptor >= 0 &&
           tutti_frame_send(link->watch.descriptor, header, payload, descriptor);
}

void tutti_link_shut(const struct tutti_link *link)
{
    if (link->watch.descriptor >= 0) {
        shutdown(link->watch.descriptor, SHUT_RDWR);
    }
}

tutti_status tutti_link_check(const struct tutti_mesh *mesh, uint32_t ranks,
                              struct tutti_error *error)
{
    for (int rank = 0; rank < mesh->ranks; rank++) {
        const struct tutti_peer *peer = &mesh->peers[rank];
        if (ranks >> rank & 1 && peer->gone) {
            return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s", mesh->names[rank],
                              peer->hello.process.pid, peer->hello.process.host,
                              peer->close_reason[0] != '\0' ? peer->close_reason
                                                            : "exited or was killed");
        }
    }
    return TUTTI_OK;
}

static void report_departure(const struct tutti_link *link)
{
    if (link->mesh->departures != NULL) {
        __atomic_fetch_or(link->mesh->departures, (uint64_t)1 << link->rank, __ATOMIC_RELEASE);
    }
}

/* If this fails the peer has gone, which the next read shows. */
static void send_hello(struct tutti_link *link)
{
    struct tutti_hello hello = {link->mesh->rank, link->mesh->ranks, tutti_this_process()};
    tutti_link_send(link, TUTTI_TOPIC_HELLO, &hello, sizeof hello, -1);
    link->has_sent_hello = true;
}

/* A higher rank connects and speaks first. The lower one answers even if they disagree, so that
 * both can say what is wrong. */
static bool take_hello(struct tutti_link *link, const struct tutti_frame *frame)
{
    struct tutti_mesh *mesh = link->mesh;
    struct tutti_hello hello;
    if (frame->header.wire_version != TUTTI_WIRE_VERSION) {
        send_hello(link);
        tutti_error_set(&mesh->pending_error, TUTTI_ERROR_USAGE,
                        "a peer speaks wire version %u and rank %d version %u: all ranks must load "
                        "the same release",
                        frame->header.wire_version, mesh->rank, TUTTI_WIRE_VERSION);
        return false;
    }
    if (frame->header.type != TUTTI_TOPIC_HELLO || frame->header.length != sizeof hello) {
        return false;
    }
    memcpy(&hello, frame->payload, sizeof hello);
    hello.process.host[sizeof hello.process.host - 1] = '\0';
    if (hello.rank > mesh->rank) {
        send_hello(link);
    }
    if (hello.ranks != mesh->ranks) {
        tutti_error_set(&mesh->pending_error, TUTTI_ERROR_USAGE,
                        "rank %d counts %d ranks, but rank %d counts %d", hello.rank, hello.ranks,
                        mesh->rank, mesh->ranks);
        return false;
    }
    if (hello.rank < 0 || hello.rank >= mesh->ranks || hello.rank == mesh->rank ||
        mesh->peers[hello.rank].link != NULL) {
        return false;
    }
    link->rank = hello.rank;
    mesh->peers[hello.rank].link = link;
    mesh->peers[hello.rank].hello = hello;
    return true;
}

/* Returns false if the link is to end. */
static bool take_frame(struct tutti_link *link, struct tutti_frame *frame)
{
    struct tutti_mesh *mesh = link->mesh;
    if (!tutti_frame_is_for(&frame->header, mesh->identity)) {
        return false;
    }
    if (link->rank < 0) {
        return take_hello(link, frame);
    }
    struct tutti_peer *peer = &mesh->peers[link->rank];
    if (frame->header.type == TUTTI_TOPIC_CLOSE) {
        snprintf(peer->close_reason, sizeof peer->close_reason, "%.*s", (int)frame->header.length,
                 (const char *)frame->payload);
        return false;
    }
    if (frame->header.type == TUTTI_TOPIC_ERROR) {
        tutti_error_parse(&peer->peer_error, frame->payload, frame->header.length);
        report_departure(link);
        return true;
    }
    struct tutti_queued_frame *queued = malloc(sizeof *queued);
    if (queued == NULL) {
        tutti_error_set(&mesh->pending_error, TUTTI_ERROR_SYSTEM, "out of host memory");
        return false;
    }
    *queued = (struct tutti_queued_frame){*frame, peer->inbox};
    peer->inbox = queued;
    frame->descriptor = -1;
    return true;
}

static bool read_link(struct tutti_watch *watch)
{
    struct tutti_link *link = (struct tutti_link *)watch;
    struct tutti_mesh *mesh = link->mesh;
    struct tutti_frame frame;
    enum tutti_reception got;
    bool open = true;
    while (open && (got = tutti_frame_receive(watch->descriptor, &frame)) == TUTTI_GOT_FRAME) {
        open = take_frame(link, &frame);
        tutti_close(&frame.descriptor);
    }
    if (open && got == TUTTI_GOT_NOTHING && !mesh->left) {
        return true;
    }
    if (link->rank >= 0 && !mesh->left) {
        mesh->peers[link->rank].gone = true;
        report_departure(link);
    }
    return false;
}

/* Frees the links that ended with no hello, so that strangers cannot pile up. */
static void free_ended_strangers(struct tutti_mesh *mesh)
{
    for (struct tutti_link **place = &mesh->links; *place != NULL;) {
        struct tutti_link *link = *place;
        if (link->rank < 0 && link->watch.descriptor < 0) {
            *place = link->next;
            free(link);
        } else {
            place = &link->next;
        }
    }
}

tutti_status tutti_link_add(struct tutti_mesh *mesh, int connection, bool sends_hello,
                            struct tutti_error *error)
{
    struct tutti_link *link = malloc(sizeof *link);
    if (link == NULL) {
        close(connection);
        return TUTTI_FAIL_MEMORY(error);
    }
    free_ended_strangers(mesh);
    *link =
        (struct tutti_link){{connection, .on_readable = read_link}, mesh, -1, .next = mesh->links};
    mesh->links = link;
    tutti_control_watch(&link->watch);
    if (sends_hello) {
        send_hello(link);
    }
    return TUTTI_OK;
}

/* The listener's `rank` turns from -1 to the mesh's own once nobody more is expected. */
static bool accept_links(struct tutti_watch *watch)
{
    struct tutti_link *listener = (struct tutti_link *)watch;
    struct tutti_mesh *mesh = listener->mesh;
    int connection;
    while (listener->rank < 0 && !mesh->left &&
           tutti_socket_accept(watch->descriptor, &connection, &mesh->pending_error) == TUTTI_OK) {
        if (connection < 0) {
            return true;
        }
        if (tutti_link_add(mesh, connection, false, &mesh->pending_error) != TUTTI_OK) {
            break;
        }
    }
    return false;
}

tutti_status tutti_link_listen(struct tutti_mesh *mesh, struct tutti_error *error)
{
    int listener;
    TUTTI_TRY(tutti_socket_listen(mesh->identity.name, mesh->rank, &listener, error));
    mesh->listener = (struct tutti_link){{listener, .on_readable = accept_links}, mesh, .rank = -1};
    tutti_control_watch(&mesh->listener.watch);
    return TUTTI_OK;
}
