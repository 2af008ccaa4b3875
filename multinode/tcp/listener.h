/*
 * A port or a Unix socket, which the control thread answers. A caller must start with a hello that
 * has the name and token of one of the door's tenants, and is then handed to that tenant. All
 * others are dropped, and none of them is waited for.
 */
#pragma once

#include "multinode/tcp/addresses.h"
#include "multinode/tcp/frames.h"

struct tutti_listener;

/* Its callbacks run on the control thread, under its lock. */
struct tutti_handler {
    struct tutti_identity identity;
    /* It owns the connection, and answers with tutti_listener_welcome, a failure, or by closing it.
     */
    void (*admit)(struct tutti_handler *handler, int connection, const struct tutti_reader *hello);
    /* A caller with the token could not be served. */
    void (*on_error)(struct tutti_handler *handler, const struct tutti_error *pending_error);
    struct tutti_handler *next;
};

/* Listens at those addresses and no others. If their port is 0, it picks one. */
TUTTI_MUST_CHECK tutti_status tutti_listener_open(struct tutti_listener **listener,
                                                  const struct tutti_addresses *addresses,
                                                  struct tutti_error *error);

/* Listens on a Unix socket. It gives NULL if another door has that address. */
TUTTI_MUST_CHECK tutti_status tutti_listener_open_local(struct tutti_listener **listener,
                                                        const struct tutti_endpoint *endpoint,
                                                        struct tutti_error *error);

const struct tutti_addresses *tutti_listener_addresses(const struct tutti_listener *listener);

/* A door closes when its opener and all who have held it have released it. `listener` may be NULL.
 */
struct tutti_listener *tutti_listener_hold(struct tutti_listener *listener);
void tutti_listener_release(struct tutti_listener *listener);

void tutti_listener_add(struct tutti_listener *listener, struct tutti_handler *handler);
void tutti_listener_remove(struct tutti_listener *listener, struct tutti_handler *handler);

/* On a Unix socket the welcome carries a descriptor, to prove that one can pass. */
void tutti_listener_welcome(const struct tutti_handler *handler, int connection, uint64_t number);
