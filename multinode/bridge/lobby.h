/* The connections that peers have made to a rank. Data only comes in on them, so the way back is
 * free for a farewell at any time. Any thread may use a lobby. */
#pragma once

#include "multinode/door.h"

/* The hello of a connection for data. */
struct tutti_greeting {
    uint32_t rank;
    uint32_t courier;
    uint32_t channel;
    uint64_t transport[6]; /* whatever its transport has to say */
};

enum {
    TUTTI_NOTICE_LIMIT = 2048
};

struct tutti_guest;

struct tutti_lobby {
    struct tutti_tenant tenant;
    struct tutti_door *door;
    int notice; /* a file that any caller with an empty hello is shown */
    pthread_mutex_t lock;
    struct tutti_guest *guests;
    struct tutti_error farewell;
    struct tutti_error trouble; /* that the door has had with a peer */
};

void tutti_lobby_open(struct tutti_lobby *lobby, struct tutti_door *door,
                      struct tutti_identity identity, int notice);

/* Finds the guest with the greeting's rank, courier and channel, and fills in the rest. Gives -1 if
 * it has not come. The lobby keeps the socket open until it closes. */
TUTTI_MUST_CHECK tutti_status tutti_lobby_find(struct tutti_lobby *lobby,
                                               struct tutti_greeting *greeting, int *socket,
                                               struct tutti_error *error);

/* Tells all guests, and all who come later. Returns false if that has been done before. */
bool tutti_lobby_leave(struct tutti_lobby *lobby, const struct tutti_error *farewell);

void tutti_lobby_close(struct tutti_lobby *lobby);
