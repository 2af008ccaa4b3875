/*
 * A TCP port or a Unix socket, served by the control thread. A client must start with a hello frame
 * that has the name and token of one of the listener's handlers, which then gets the connection.
 * All other clients are dropped, and none can block the thread.
 *
 * A listener is reference-counted, and borrows its handlers. Any thread but the control thread may
 * call, without the control lock. Only tutti_listener_welcome is for a handler's callback.
 */
#pragma once

#include "ipc/sockets/frame.h"
#include "multinode/tcp/addresses.h"

struct tutti_listener;

/* Its callbacks run on the control thread, under its lock. */
struct tutti_handler {
    struct tutti_identity identity;
    /* Takes the connection over, and answers with tutti_listener_welcome, a failure frame or a
     * close. */
    void (*admit)(struct tutti_handler *handler, int connection, const struct tutti_reader *hello);
    /* A client with the right token could not be served. */
    void (*on_error)(struct tutti_handler *handler, const struct tutti_error *error);
    struct tutti_handler *next;
};

/* Listens at those addresses and no others. If their port is 0, it picks one. */
TUTTI_MUST_CHECK tutti_status tutti_listener_open(struct tutti_listener **listener,
                                                  const struct tutti_addresses *addresses,
                                                  struct tutti_error *error);

/* Listens on a Unix socket. It gives NULL if another listener has that address. */
TUTTI_MUST_CHECK tutti_status tutti_listener_open_local(struct tutti_listener **listener,
                                                        const struct tutti_endpoint *endpoint,
                                                        struct tutti_error *error);

const struct tutti_addresses *tutti_listener_addresses(const struct tutti_listener *listener);

/* A listener closes once its opener and every holder have released it. `listener` may be NULL. */
struct tutti_listener *tutti_listener_hold(struct tutti_listener *listener);
void tutti_listener_release(struct tutti_listener *listener);

/* Once a handler has been removed, none of its callbacks is running. */
void tutti_listener_add(struct tutti_listener *listener, struct tutti_handler *handler);
void tutti_listener_remove(struct tutti_listener *listener, struct tutti_handler *handler);

/* On a Unix socket the welcome carries a descriptor, to prove that one can pass. */
void tutti_listener_welcome(const struct tutti_handler *handler, int connection, uint64_t number);
