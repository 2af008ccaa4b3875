#include "multinode/door.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/descriptors.h"
#include "ipc/control.h"

enum {
    CALLER_LIMIT = 2048 /* that have not said hello yet; beyond it the oldest are dropped */
};

#define HELLO_SECONDS 30.0

struct caller {
    struct tutti_watch watch;
    struct tutti_door *door;
    struct tutti_reader reader;
    double arrival;
    struct caller *next;
};

struct tutti_door {
    struct tutti_watch watch;
    struct tutti_addresses addresses; /* none if it is local */
    atomic_int holders;
    struct tutti_tenant *tenants;
    struct caller *callers;     /* the newest first */
    struct tutti_error trouble; /* that has closed it */
};

static void hand_over(const struct caller *caller, struct tutti_tenant *tenant)
{
    const struct tutti_frame_header *header = &caller->reader.header;
    struct tutti_error trouble;
    if (header->wire_version != TUTTI_WIRE_VERSION) {
        tutti_error_set(&trouble, TUTTI_ERROR_USAGE,
                        "a rank speaks wire version %u and another version %u: all ranks must load "
                        "the same release",
                        header->wire_version, TUTTI_WIRE_VERSION);
    } else {
        int connection = fcntl(caller->watch.descriptor, F_DUPFD_CLOEXEC, 0);
        if (connection >= 0) {
            tenant->admit(tenant, tutti_keep_from_children(connection), &caller->reader);
            return;
        }
        tutti_error_set_errno(&trouble, "accepting a peer's connection");
    }
    tutti_frame_post_failure(caller->watch.descriptor, tenant->identity, &trouble);
    tenant->alarm(tenant, &trouble);
}

static bool hear_caller(struct tutti_watch *watch)
{
    struct caller *caller = (struct caller *)watch;
    enum tutti_reception got =
        tutti_reader_read(&caller->reader, watch->descriptor, TUTTI_GREETING_LIMIT);
    struct tutti_tenant *tenant = got == TUTTI_GOT_FRAME ? caller->door->tenants : NULL;
    while (tenant != NULL && !tutti_frame_is_for(&caller->reader.header, tenant->identity)) {
        tenant = tenant->next;
    }
    if (tenant != NULL) {
        hand_over(caller, tenant);
    }
    return got == TUTTI_GOT_NOTHING;
}

static void free_caller(struct caller **place)
{
    struct caller *caller = *place;
    *place = caller->next;
    tutti_reader_release(&caller->reader);
    free(caller);
}

static void sweep_callers(struct tutti_door *door)
{
    double now = tutti_seconds();
    int waiting = 0;
    for (struct caller **place = &door->callers; *place != NULL;) {
        struct caller *caller = *place;
        if (caller->watch.descriptor < 0) {
            free_caller(place);
            continue;
        }
        if (++waiting > CALLER_LIMIT || now - caller->arrival > HELLO_SECONDS) {
            shutdown(caller->watch.descriptor, SHUT_RDWR);
        }
        place = &caller->next;
    }
}

static void add_caller(struct tutti_door *door, int connection)
{
    bool welcome = door->addresses.count > 0 || tutti_socket_is_same_user(connection);
    struct caller *caller = welcome ? malloc(sizeof *caller) : NULL;
    if (caller == NULL) {
        tutti_close(&connection);
        return;
    }
    *caller = (struct caller){{connection, .on_readable = hear_caller},
                              door,
                              .arrival = tutti_seconds(),
                              .next = door->callers};
    door->callers = caller;
    tutti_control_watch(&caller->watch);
}

static bool answer(struct tutti_watch *watch)
{
    struct tutti_door *door = (struct tutti_door *)watch;
    int connection;
    if (door->holders == 0) {
        return false;
    }
    sweep_callers(door);
    while ((connection = accept4(watch->descriptor, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
        add_caller(door, connection);
    }
    /* Linux also passes on the errors of a single new connection. */
    if (errno != EMFILE && errno != ENFILE && errno != ENOMEM && errno != ENOBUFS &&
        errno != EINVAL) {
        return true;
    }
    tutti_error_set_errno(&door->trouble, "accepting a peer's connection");
    for (struct tutti_tenant *tenant = door->tenants; tenant != NULL; tenant = tenant->next) {
        tenant->alarm(tenant, &door->trouble);
    }
    return false;
}

/* Returns -1, with errno set, on failure. Accepted connections inherit the options. */
static int listen_at(const struct tutti_endpoint *endpoint)
{
    const int on = 1;
    const int off = 0;
    int family = endpoint->any.sa_family;
    int listener = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0 && family != AF_UNIX) {
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        tutti_set_tcp_options(listener);
        setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    }
    if (listener >= 0 && (bind(listener, &endpoint->any, endpoint->length) != 0 ||
                          listen(listener, SOMAXCONN) != 0)) {
        int cause = errno;
        tutti_close(&listener);
        errno = cause;
    }
    return listener;
}

static tutti_status build(struct tutti_door **door, int listener, struct tutti_addresses addresses,
                          struct tutti_error *error)
{
    struct tutti_door *made = malloc(sizeof *made);
    tutti_status status = made != NULL ? tutti_control_hold(error) : TUTTI_FAIL_MEMORY(error);
    if (status != TUTTI_OK) {
        tutti_close(&listener);
        free(made);
        return status;
    }
    *made = (struct tutti_door){{listener, .on_readable = answer}, addresses, .holders = 1};
    tutti_control_lock();
    tutti_control_watch(&made->watch);
    tutti_control_unlock();
    *door = made;
    return TUTTI_OK;
}

/* One socket cannot listen on some addresses but not on others, so for several it takes all. */
tutti_status tutti_door_open(struct tutti_door **door, const struct tutti_addresses *addresses,
                             struct tutti_error *error)
{
    struct tutti_addresses anywhere = {addresses->port, 2, {{}, {.s6_addr = {[10] = 0xff, 0xff}}}};
    struct tutti_addresses bound = *addresses;
    struct tutti_endpoint endpoint = tutti_endpoint_of(bound.count > 1 ? &anywhere : &bound, 0);
    char text[TUTTI_ADDRESS_TEXT];
    int listener = listen_at(&endpoint);
    if (listener < 0 && errno == EAFNOSUPPORT && bound.count > 1) {
        endpoint = tutti_endpoint_of(&anywhere, 1);
        listener = listen_at(&endpoint);
    }
    if (listener < 0 || getsockname(listener, &endpoint.any, &endpoint.length) != 0) {
        tutti_endpoint_describe(&endpoint, text);
        tutti_error_set_errno(error, "listening at %s", text);
        tutti_close(&listener);
        return TUTTI_ERROR_SYSTEM;
    }
    bound.port = ntohs(endpoint.ipv4.sin_port); /* both families have it in the same place */
    return build(door, listener, bound, error);
}

tutti_status tutti_door_open_local(struct tutti_door **door, const struct tutti_endpoint *endpoint,
                                   struct tutti_error *error)
{
    int listener = listen_at(endpoint);
    *door = NULL;
    if (listener < 0) {
        return errno == EADDRINUSE ? TUTTI_OK
                                   : TUTTI_FAIL_ERRNO(error, "listening on a Unix socket");
    }
    return build(door, listener, (struct tutti_addresses){0}, error);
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
    tutti_control_unwatch(&door->watch);
    while (door->callers != NULL) {
        tutti_control_unwatch(&door->callers->watch);
        free_caller(&door->callers);
    }
    tutti_control_unlock();
    free(door);
    tutti_control_release();
}

void tutti_door_add(struct tutti_door *door, struct tutti_tenant *tenant)
{
    tutti_control_lock();
    tenant->next = door->tenants;
    door->tenants = tenant;
    if (door->trouble.status != TUTTI_OK) {
        tenant->alarm(tenant, &door->trouble);
    }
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
