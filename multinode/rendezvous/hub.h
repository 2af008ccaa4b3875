/*
 * A hub collects a record from every rank and sends every rank the table of all records, round
 * after round. Each node has one, which passes its ranks' records up to the root and the table back
 * down. The root is a hub too. So no process holds more connections than there are nodes, plus the
 * ranks on its own node. A failure anywhere is sent to every rank, and ends the hub.
 *
 * The opener owns the hub. It starts a thread of its own with its first connection. Any thread but
 * the control thread may call.
 */
#pragma once

#include "multinode/tcp/listener.h"

struct tutti_hub;

/* A client that wants to use a hub sends an empty hello. This hello ends a root that nobody will
 * need. */
#define TUTTI_HELLO_UNNEEDED "unneeded"

/* The hub holds the listener until it ends. */
TUTTI_MUST_CHECK tutti_status tutti_hub_open(struct tutti_hub **hub,
                                             struct tutti_listener *listener,
                                             struct tutti_identity identity,
                                             struct tutti_error *error);

/* Takes over a connection to the root. */
void tutti_hub_link(struct tutti_hub *hub, int connection);

/* Fails with the hub's failure, if it has one. */
TUTTI_MUST_CHECK tutti_status tutti_hub_check(struct tutti_hub *hub, struct tutti_error *error);

/* Whether all its clients have come and gone. */
bool tutti_hub_has_ended(struct tutti_hub *hub);

/* Waits until the hub has sent its backlogs, and frees it. `hub` may be NULL. Unless `failure` is
 * NULL, the clients get it, and so do not take the hub's end for its host's death. */
void tutti_hub_close(struct tutti_hub *hub, const struct tutti_error *failure);
