/*
 * A port or a Unix socket, which the control thread answers. A caller must start with a hello that
 * has the name and token of one of the door's tenants, and is then handed to that tenant. All
 * others are dropped, and none of them is waited for.
 */
#pragma once

#include "multinode/addresses.h"
#include "multinode/frames.h"

struct tutti_door;

/* Its callbacks run on the control thread, under its lock. */
struct tutti_tenant {
    struct tutti_identity identity;
    /* It owns the connection, and answers with tutti_door_welcome, a failure, or by closing it. */
    void (*admit)(struct tutti_tenant *tenant, int connection, const struct tutti_reader *hello);
    /* A caller with the token could not be served. */
    void (*alarm)(struct tutti_tenant *tenant, const struct tutti_error *trouble);
    struct tutti_tenant *next;
};

/* Listens at those addresses and no others. If their port is 0, it picks one. */
TUTTI_MUST_CHECK tutti_status tutti_door_open(struct tutti_door **door,
                                              const struct tutti_addresses *addresses,
                                              struct tutti_error *error);

/* Listens on a Unix socket. It gives NULL if another door has that address. */
TUTTI_MUST_CHECK tutti_status tutti_door_open_local(struct tutti_door **door,
                                                    const struct tutti_endpoint *endpoint,
                                                    struct tutti_error *error);

const struct tutti_addresses *tutti_door_addresses(const struct tutti_door *door);

/* A door closes when its opener and all who have held it have released it. `door` may be NULL. */
struct tutti_door *tutti_door_hold(struct tutti_door *door);
void tutti_door_release(struct tutti_door *door);

void tutti_door_add(struct tutti_door *door, struct tutti_tenant *tenant);
void tutti_door_remove(struct tutti_door *door, struct tutti_tenant *tenant);

/* On a Unix socket the welcome carries a descriptor, to prove that one can pass. */
void tutti_door_welcome(const struct tutti_tenant *tenant, int connection, uint64_t number);
