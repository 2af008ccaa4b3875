#include "multinode/tcp/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/warnings.h"
#include "ipc/sockets/control.h"
#include "multinode/tcp/clients.h"

#define PAUSE_SECONDS 0.05 /* after Linux has had no room for a new connection */

enum {
    PORT_ATTEMPTS = 16 /* to find one that is free at all the addresses */
};

struct listen_socket {
    struct tutti_watch watch;
    struct tutti_listener *listener;
};

struct tutti_listener {
    struct listen_socket sockets[TUTTI_ADDRESS_LIMIT];
    int socket_count;
    struct tutti_addresses addresses; /* none if it is local */
    atomic_int holders;
    struct tutti_handler *handlers;
};

/* The caller's own descriptor is closed when its hello has been dealt with. */
static int duplicate(int connection)
{
    int copy;
    do {
        copy = fcntl(connection, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    } while (copy < 0 && tutti_clients_drop_oldest());
    return tutti_keep_from_children(copy);
}

static void hand_over(void *listener, int connection, const struct tutti_reader *hello)
{
    struct tutti_handler *handler = ((struct tutti_listener *)listener)->handlers;
    struct tutti_error pending_error;
    while (handler != NULL && !tutti_frame_is_for(&hello->header, handler->identity)) {
        handler = handler->next;
    }
    if (handler == NULL) {
        return;
    }
    if (hello->header.wire_version != TUTTI_WIRE_VERSION) {
        tutti_error_set(&pending_error, TUTTI_ERROR_USAGE,
                        "a rank speaks wire version %u and another version %u: all ranks must load "
                        "the same release",
                        hello->header.wire_version, TUTTI_WIRE_VERSION);
    } else {
        int copy = duplicate(connection);
        if (copy >= 0) {
            handler->admit(handler, copy, hello);
            return;
        }
        tutti_error_set_errno(&pending_error, "accepting a peer's connection");
    }
    tutti_frame_post_failure(connection, handler->identity, &pending_error);
    handler->on_error(handler, &pending_error);
}

/* The connections stay in Linux's queue meanwhile. They may all be strangers', so nothing fails. */
static void pause_socket(struct listen_socket *listen_socket)
{
    struct tutti_error pending_error;
    tutti_error_set_errno(&pending_error, "connections have to wait, since none can be accepted");
    if (tutti_warn_once("connections wait", pending_error.text) == TUTTI_LOG_WARN) {
        tutti_log(TUTTI_LOG_WARN, "%s", pending_error.text);
    }
    listen_socket->watch.is_paused = true;
    listen_socket->watch.due = tutti_seconds() + PAUSE_SECONDS;
}

/* It takes one connection at a time, so that a flood cannot keep the thread from its other work. */
static bool accept_one(struct tutti_watch *watch)
{
    struct listen_socket *listen_socket = (struct listen_socket *)watch;
    struct tutti_listener *listener = listen_socket->listener;
    if (listener->holders == 0) {
        return false;
    }
    int connection = tutti_clients_accept(watch->descriptor);
    if (connection < 0) {
        /* Linux also passes on the errors of a single new connection, which need no pause. */
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS ||
            errno == EINVAL) {
            pause_socket(listen_socket);
        }
        return true;
    }
    tutti_clients_add(connection, hand_over, listener);
    return true;
}

/* Returns -1, with errno set, on failure. Accepted connections inherit the options. */
static int listen_at(const struct tutti_endpoint *endpoint)
{
    int family = endpoint->any.sa_family;
    int listen_socket = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listen_socket >= 0 && family != AF_UNIX) {
        setsockopt(listen_socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        tutti_set_tcp_options(listen_socket);
        setsockopt(listen_socket, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    }
    if (listen_socket >= 0 && (bind(listen_socket, &endpoint->any, endpoint->length) != 0 ||
                               listen(listen_socket, SOMAXCONN) != 0)) {
        int cause = errno;
        tutti_close(&listen_socket);
        errno = cause;
    }
    return listen_socket;
}

static bool add_socket(struct tutti_listener *listener, const struct tutti_endpoint *endpoint)
{
    int listen_socket = listen_at(endpoint);
    if (listen_socket >= 0) {
        listener->sockets[listener->socket_count++] =
            (struct listen_socket){{listen_socket, .on_readable = accept_one}, listener};
    }
    return listen_socket >= 0;
}

static uint16_t port_of(int listen_socket)
{
    struct tutti_endpoint endpoint = {.length = sizeof endpoint.ipv6};
    getsockname(listen_socket, &endpoint.any, &endpoint.length);
    return ntohs(endpoint.ipv4.sin_port); /* both families have it in the same place */
}

/* All addresses get the first one's port. One that this machine cannot use is left out. Returns 0,
 * or the errno value of the failure. */
static int listen_at_each(struct tutti_listener *listener, struct tutti_addresses wanted,
                          struct tutti_error *error)
{
    char text[TUTTI_ADDRESS_TEXT];
    int cause = EADDRNOTAVAIL;
    listener->addresses.count = 0;
    tutti_error_set(error, TUTTI_ERROR_SYSTEM, "there is no address to listen at");
    for (int index = 0; index < wanted.count && index < TUTTI_ADDRESS_LIMIT; index++) {
        struct tutti_endpoint endpoint = tutti_endpoint_of(&wanted, index);
        tutti_endpoint_describe(&endpoint, text);
        if (tutti_addresses_have(&listener->addresses, &wanted.hosts[index])) {
            continue;
        }
        if (add_socket(listener, &endpoint)) {
            wanted.port = listener->addresses.port = port_of(listener->sockets[0].watch.descriptor);
            listener->addresses.hosts[listener->addresses.count++] = wanted.hosts[index];
            continue;
        }
        cause = errno;
        tutti_error_set_errno(error, "listening at %s", text);
        if (cause != EADDRNOTAVAIL && cause != EAFNOSUPPORT) {
            return cause;
        }
    }
    return listener->socket_count > 0 ? 0 : cause;
}

static void close_sockets(struct tutti_listener *listener)
{
    while (listener->socket_count > 0) {
        tutti_close(&listener->sockets[--listener->socket_count].watch.descriptor);
    }
}

/* It returns with the control lock held. A fork waits for that lock, and its child closes the
 * watches, so no child can inherit a listener. */
static tutti_status begin_opening(struct tutti_listener **listener, struct tutti_error *error)
{
    *listener = calloc(1, sizeof **listener);
    tutti_status status = *listener != NULL ? tutti_control_hold(error) : TUTTI_FAIL_MEMORY(error);
    if (status != TUTTI_OK) {
        free(*listener);
        *listener = NULL;
        return status;
    }
    (*listener)->holders = 1;
    tutti_control_lock();
    return TUTTI_OK;
}

/* Returns the door, or frees it and returns NULL if it has no listener. */
static struct tutti_listener *end_opening(struct tutti_listener *listener)
{
    for (int index = 0; index < listener->socket_count; index++) {
        tutti_control_watch(&listener->sockets[index].watch);
    }
    tutti_control_unlock();
    if (listener->socket_count > 0) {
        return listener;
    }
    tutti_listener_release(listener);
    return NULL;
}

tutti_status tutti_listener_open(struct tutti_listener **listener,
                                 const struct tutti_addresses *addresses, struct tutti_error *error)
{
    struct tutti_error pending_error;
    int attempts = addresses->port == 0 ? PORT_ATTEMPTS : 1;
    TUTTI_TRY(begin_opening(listener, error));
    for (int cause = EADDRINUSE; cause == EADDRINUSE && attempts > 0; attempts--) {
        cause = listen_at_each(*listener, *addresses, &pending_error);
        if (cause != 0) {
            close_sockets(*listener);
        }
    }
    *listener = end_opening(*listener);
    return *listener != NULL ? TUTTI_OK
                             : TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "%s", pending_error.text);
}

tutti_status tutti_listener_open_local(struct tutti_listener **listener,
                                       const struct tutti_endpoint *endpoint,
                                       struct tutti_error *error)
{
    TUTTI_TRY(begin_opening(listener, error));
    tutti_status status = add_socket(*listener, endpoint) || errno == EADDRINUSE
                              ? TUTTI_OK
                              : TUTTI_FAIL_ERRNO(error, "listening on a Unix socket");
    *listener = end_opening(*listener);
    return status;
}

const struct tutti_addresses *tutti_listener_addresses(const struct tutti_listener *listener)
{
    return &listener->addresses;
}

struct tutti_listener *tutti_listener_hold(struct tutti_listener *listener)
{
    if (listener != NULL) {
        listener->holders++;
    }
    return listener;
}

void tutti_listener_release(struct tutti_listener *listener)
{
    if (listener == NULL || --listener->holders > 0) {
        return;
    }
    tutti_control_lock();
    for (int index = 0; index < listener->socket_count; index++) {
        tutti_control_unwatch(&listener->sockets[index].watch);
    }
    tutti_clients_forget(listener);
    tutti_control_unlock();
    free(listener);
    tutti_control_release();
}

void tutti_listener_add(struct tutti_listener *listener, struct tutti_handler *handler)
{
    tutti_control_lock();
    handler->next = listener->handlers;
    listener->handlers = handler;
    tutti_control_unlock();
}

void tutti_listener_remove(struct tutti_listener *listener, struct tutti_handler *handler)
{
    tutti_control_lock();
    struct tutti_handler **place = &listener->handlers;
    while (*place != NULL && *place != handler) {
        place = &(*place)->next;
    }
    if (*place != NULL) {
        *place = handler->next;
    }
    tutti_control_unlock();
}

void tutti_listener_welcome(const struct tutti_handler *handler, int connection, uint64_t number)
{
    int family = 0;
    getsockopt(connection, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    int sample = family == AF_UNIX ? open("/", O_PATH | O_CLOEXEC) : -1;
    struct tutti_frame_header header =
        tutti_frame_header_of(handler->identity, TUTTI_FRAME_WELCOME, 0, sizeof number);
    if (!tutti_frame_send(connection, header, &number, sample) && sample >= 0) {
        tutti_frame_send(connection, header, &number, -1);
    }
    tutti_close(&sample);
}
