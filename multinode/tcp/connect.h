/* Calls a door, at whichever of its addresses answers first. */
#pragma once

#include "multinode/tcp/addresses.h"
#include "multinode/tcp/frames.h"

#define TUTTI_HEAD_START 0.2 /* seconds, of an address over the next */

struct tutti_connector {
    struct tutti_identity identity;
    struct tutti_endpoint endpoints[TUTTI_ADDRESS_LIMIT];
    int count;
    const void *hello;
    size_t hello_bytes;
    int interrupt;                      /* it gives up when this is readable; or -1 */
    bool (*keeps_going)(void *context); /* asked 20 times a second */
    void *context;
    int *unanswered; /* unless it is NULL, it gets a connection for which `is_late` is set */

    int connection; /* -1 if nobody gave a welcome; else it blocks, and the caller owns it */
    uint64_t welcome;
    bool got_descriptor;
    bool is_closed;   /* nothing listens at any of the addresses */
    bool is_unwanted; /* the same, or what listens there has dropped the call */
    bool has_connected;
    bool has_failed; /* at all the addresses, so it was not interrupted */
    bool is_late;    /* a machine has taken the call, but its process has not answered yet */
    char tried[280]; /* each address, and what became of it */
};

void tutti_connector_aim(struct tutti_connector *connector,
                         const struct tutti_addresses *addresses);

/* Finding nobody is no error. A refusal is one, and so is running out of descriptors. */
TUTTI_MUST_CHECK tutti_status tutti_connect(struct tutti_connector *connector,
                                            struct tutti_error *error);

/* A `keeps_going` whose context is a time on the clock of tutti_running_seconds. */
bool tutti_has_time_left(void *deadline);
