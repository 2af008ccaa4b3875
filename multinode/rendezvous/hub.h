/*
 * A hub collects a card from every rank, and gives every rank the table of all cards, round after
 * round. Each node has one, which passes its ranks' cards up to the root, and the table down. The
 * root is a hub too. So no process holds more connections than there are nodes and ranks on its
 * own. A failure anywhere goes to everybody, and ends the hub. It has a thread while it has
 * callers.
 */
#pragma once

#include "multinode/tcp/listener.h"

struct tutti_hub;

/* A caller that needs a hub has an empty hello. This one ends a root that nobody will need. */
#define TUTTI_HELLO_UNNEEDED "unneeded"

/* The hub holds the door until it ends. */
TUTTI_MUST_CHECK tutti_status tutti_hub_open(struct tutti_hub **hub,
                                             struct tutti_listener *listener,
                                             struct tutti_identity identity,
                                             struct tutti_error *error);

/* Takes over a connection to the root. */
void tutti_hub_link(struct tutti_hub *hub, int connection);

TUTTI_MUST_CHECK tutti_status tutti_hub_check(struct tutti_hub *hub, struct tutti_error *error);

/* Whether all its callers have come and gone. */
bool tutti_hub_has_ended(struct tutti_hub *hub);

/* Waits until the hub has sent what it owes, and frees it. `hub` may be NULL. Unless `news` is
 * NULL, the callers get that failure, and so do not take the hub's end for its host's death. */
void tutti_hub_close(struct tutti_hub *hub, const struct tutti_error *news);
