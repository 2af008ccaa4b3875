#include "multinode/door.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/warnings.h"
#include "ipc/control.h"
#include "multinode/callers.h"

#define PAUSE_SECONDS 0.05 /* after Linux has had no room for a new connection */

enum {
    PORT_ATTEMPTS = 16 /* to find one that is free at all the addresses */
};

struct listener {
    struct tutti_watch watch;
    struct tutti_door *door;
};

struct tutti_door {
    struct listener listeners[TUTTI_ADDRESS_LIMIT];
    int listener_count;
    struct tutti_addresses addresses; /* none if it is local */
    atomic_int holders;
    struct tutti_tenant *tenants;
};

/* The caller's own descriptor is closed when its hello has been dealt with. */
static int duplicate(int connection)
{
    int copy;
    do {
        copy = fcntl(connection, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    } while (copy < 0 && tutti_callers_drop_oldest());
    return tutti_keep_from_children(copy);
}

static void hand_over(void *door, int connection, const struct tutti_reader *hello)
{
    struct tutti_tenant *tenant = ((struct tutti_door *)door)->tenants;
    struct tutti_error trouble;
    while (tenant != NULL && !tutti_frame_is_for(&hello->header, tenant->identity)) {
        tenant = tenant->next;
    }
    if (tenant == NULL) {
        return;
    }
    if (hello->header.wire_version != TUTTI_WIRE_VERSION) {
        tutti_error_set(&trouble, TUTTI_ERROR_USAGE,
                        "a rank speaks wire version %u and another version %u: all ranks must load "
                        "the same release",
                        hello->header.wire_version, TUTTI_WIRE_VERSION);
    } else {
        int copy = duplicate(connection);
        if (copy >= 0) {
            tenant->admit(tenant, copy, hello);
            return;
        }
        tutti_error_set_errno(&trouble, "accepting a peer's connection");
    }
    tutti_frame_post_failure(connection, tenant->identity, &trouble);
    tenant->alarm(tenant, &trouble);
}

/* The connections stay in Linux's queue meanwhile. They may all be strangers', so nothing fails. */
static void pause_listener(struct listener *listener)
{
    struct tutti_error trouble;
    tutti_error_set_errno(&trouble, "connections have to wait, since none can be accepted");
    if (tutti_warn_once("connections wait", trouble.text) == TUTTI_LOG_WARN) {
        tutti_log(TUTTI_LOG_WARN, "%s", trouble.text);
    }
    listener->watch.is_paused = true;
    listener->watch.due = tutti_seconds() + PAUSE_SECONDS;
}

/* It takes one connection at a time, so that a flood cannot keep the thread from its other work. */
static bool answer(struct tutti_watch *watch)
{
    struct listener *listener = (struct listener *)watch;
    struct tutti_door *door = listener->door;
    if (door->holders == 0) {
        return false;
    }
    int connection = tutti_callers_accept(watch->descriptor);
    if (connection < 0) {
        /* Linux also passes on the errors of a single new connection, which need no pause. */
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS ||
            errno == EINVAL) {
            pause_listener(listener);
        }
        return true;
    }
    tutti_callers_add(connection, hand_over, door);
    return true;
}

/* Returns -1, with errno set, on failure. Accepted connections inherit the options. */
static int listen_at(const struct tutti_endpoint *endpoint)
{
    int family = endpoint->any.sa_family;
    int listener = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 && family != AF_UNIX) {
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        tutti_set_tcp_options(listener);
        setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    }
    if (listener >= 0 && (bind(listener, &endpoint->any, endpoint->length) != 0 ||
                          listen(listener, SOMAXCONN) != 0)) {
        int cause = errno;
        tutti_close(&listener);
        errno = cause;
    }
    return listener;
}

static bool add_listener(struct tutti_door *door, const struct tutti_endpoint *endpoint)
{
    int listener = listen_at(endpoint);
    if (listener >= 0) {
        door->listeners[door->listener_count++] =
            (struct listener){{listener, .on_readable = answer}, door};
    }
    return listener >= 0;
}

static uint16_t port_of(int listener)
{
    struct tutti_endpoint endpoint = {.length = sizeof endpoint.ipv6};
    getsockname(listener, &endpoint.any, &endpoint.length);
    return ntohs(endpoint.ipv4.sin_port); /* both families have it in the same place */
}

/* All addresses get the first one's port. One that this machine cannot use is left out. Returns 0,
 * or the errno value of the failure. */
static int listen_at_each(struct tutti_door *door, struct tutti_addresses wanted,
                          struct tutti_error *error)
{
    char text[TUTTI_ADDRESS_TEXT];
    int cause = EADDRNOTAVAIL;
    door->addresses.count = 0;
    tutti_error_set(error, TUTTI_ERROR_SYSTEM, "there is no address to listen at");
    for (int index = 0; index < wanted.count && index < TUTTI_ADDRESS_LIMIT; index++) {
        struct tutti_endpoint endpoint = tutti_endpoint_of(&wanted, index);
        tutti_endpoint_describe(&endpoint, text);
        if (tutti_addresses_have(&door->addresses, &wanted.hosts[index])) {
            continue;
        }
        if (add_listener(door, &endpoint)) {
            wanted.port = door->addresses.port = port_of(door->listeners[0].watch.descriptor);
            door->addresses.hosts[door->addresses.count++] = wanted.hosts[index];
            continue;
        }
        cause = errno;
        tutti_error_set_errno(error, "listening at %s", text);
        if (cause != EADDRNOTAVAIL && cause != EAFNOSUPPORT) {
            return cause;
        }
    }
    return door->listener_count > 0 ? 0 : cause;
}

static void close_listeners(struct tutti_door *door)
{
    while (door->listener_count > 0) {
        tutti_close(&door->listeners[--door->listener_count].watch.descriptor);
    }
}

/* It returns with the control lock held. A fork waits for that lock, and its child closes the
 * watches, so no child can inherit a listener. */
static tutti_status begin_opening(struct tutti_door **door, struct tutti_error *error)
{
    *door = calloc(1, sizeof **door);
    tutti_status status = *door != NULL ? tutti_control_hold(error) : TUTTI_FAIL_MEMORY(error);
    if (status != TUTTI_OK) {
        free(*door);
        *door = NULL;
        return status;
    }
    (*door)->holders = 1;
    tutti_control_lock();
    return TUTTI_OK;
}

/* Returns the door, or frees it and returns NULL if it has no listener. */
static struct tutti_door *end_opening(struct tutti_door *door)
{
    for (int index = 0; index < door->listener_count; index++) {
        tutti_control_watch(&door->listeners[index].watch);
    }
    tutti_control_unlock();
    if (door->listener_count > 0) {
        return door;
    }
    tutti_door_release(door);
    return NULL;
}

tutti_status tutti_door_open(struct tutti_door **door, const struct tutti_addresses *addresses,
                             struct tutti_error *error)
{
    struct tutti_error trouble;
    int attempts = addresses->port == 0 ? PORT_ATTEMPTS : 1;
    TUTTI_TRY(begin_opening(door, error));
    for (int cause = EADDRINUSE; cause == EADDRINUSE && attempts > 0; attempts--) {
        cause = listen_at_each(*door, *addresses, &trouble);
        if (cause != 0) {
            close_listeners(*door);
        }
    }
    *door = end_opening(*door);
    return *door != NULL ? TUTTI_OK : TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "%s", trouble.text);
}

tutti_status tutti_door_open_local(struct tutti_door **door, const struct tutti_endpoint *endpoint,
                                   struct tutti_error *error)
{
    TUTTI_TRY(begin_opening(door, error));
    tutti_status status = add_listener(*door, endpoint) || errno == EADDRINUSE
                              ? TUTTI_OK
                              : TUTTI_FAIL_ERRNO(error, "listening on a Unix socket");
    *door = end_opening(*door);
    return status;
}

const struct tutti_addresses *tutti_door_addresses(const struct tutti_door *door)
{
    return &door->addresses;
}

struct tutti_door *tutti_door_hold(struct tutti_door *door)
{
    if (door != NULL) {
        door->holders++;
    }
    return door;
}

void tutti_door_release(struct tutti_door *door)
{
    if (door == NULL || --door->holders > 0) {
        return;
    }
    tutti_control_lock();
    for (int index = 0; index < door->listener_count; index++) {
        tutti_control_unwatch(&door->listeners[index].watch);
    }
    tutti_callers_forget(door);
    tutti_control_unlock();
    free(door);
    tutti_control_release();
}

void tutti_door_add(struct tutti_door *door, struct tutti_tenant *tenant)
{
    tutti_control_lock();
    tenant->next = door->tenants;
    door->tenants = tenant;
    tutti_control_unlock();
}

void tutti_door_remove(struct tutti_door *door, struct tutti_tenant *tenant)
{
    tutti_control_lock();
    struct tutti_tenant **place = &door->tenants;
    while (*place != NULL && *place != tenant) {
        place = &(*place)->next;
    }
    if (*place != NULL) {
        *place = tenant->next;
    }
    tutti_control_unlock();
}

void tutti_door_welcome(const struct tutti_tenant *tenant, int connection, uint64_t number)
{
    int family = 0;
    getsockopt(connection, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    int proof = family == AF_UNIX ? open("/", O_PATH | O_CLOEXEC) : -1;
    struct tutti_frame_header header =
        tutti_frame_header_of(tenant->identity, TUTTI_FRAME_WELCOME, 0, sizeof number);
    if (!tutti_frame_send(connection, header, &number, proof) && proof >= 0) {
        tutti_frame_send(connection, header, &number, -1);
    }
    tutti_close(&proof);
}
