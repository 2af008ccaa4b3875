#include "multinode/bridge/lobby.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/descriptors.h"

enum {
    EARLY_BYTES = 2 << 20 /* that a peer can send on a connection before this rank receives */
};

struct tutti_guest {
    struct tutti_greeting greeting;
    int socket;
    struct tutti_guest *next;
};

static const struct tutti_guest *find(const struct tutti_lobby *lobby,
                                      const struct tutti_greeting *greeting)
{
    const struct tutti_guest *guest = lobby->guests;
    while (guest != NULL && (guest->greeting.rank != greeting->rank ||
                             guest->greeting.courier != greeting->courier ||
                             guest->greeting.channel != greeting->channel)) {
        guest = guest->next;
    }
    return guest;
}

static void show_notice(const struct tutti_lobby *lobby, int connection)
{
    char notice[TUTTI_NOTICE_LIMIT];
    ssize_t bytes = pread(lobby->notice, notice, sizeof notice, 0);
    tutti_door_welcome(&lobby->tenant, connection, 0);
    tutti_frame_post(connection, lobby->tenant.identity, TUTTI_FRAME_NOTICE, 0, notice,
                     bytes > 0 ? (size_t)bytes : 0);
}

/* A low-water mark makes Linux grow the receive buffer to fit it, as far as tcp_rmem allows. With
 * SO_RCVBUF the buffer could be no larger than rmem_max, and would stop adapting to the link. */
static void grow_receive_buffer(int connection)
{
    setsockopt(connection, SOL_SOCKET, SO_RCVLOWAT, &(int){EARLY_BYTES}, sizeof(int));
    setsockopt(connection, SOL_SOCKET, SO_RCVLOWAT, &(int){1}, sizeof(int));
}

/* A caller may get through at several addresses. Only the first of those is welcome. */
static void admit(struct tutti_tenant *tenant, int connection, const struct tutti_reader *hello)
{
    struct tutti_lobby *lobby = (struct tutti_lobby *)tenant;
    struct tutti_guest *guest = malloc(sizeof *guest);
    pthread_mutex_lock(&lobby->lock);
    if (hello->header.length == 0) {
        show_notice(lobby, connection);
    } else if (lobby->farewell.status != TUTTI_OK) {
        tutti_frame_post_failure(connection, tenant->identity, &lobby->farewell);
    } else if (guest != NULL && hello->header.length == sizeof guest->greeting &&
               find(lobby, memcpy(&guest->greeting, hello->payload, sizeof guest->greeting)) ==
                   NULL) {
        grow_receive_buffer(connection);
        tutti_door_welcome(tenant, connection, 0);
        guest->socket = connection;
        guest->next = lobby->guests;
        lobby->guests = guest;
        guest = NULL;
        connection = -1;
    }
    pthread_mutex_unlock(&lobby->lock);
    tutti_close(&connection);
    free(guest);
}

static void raise_alarm(struct tutti_tenant *tenant, const struct tutti_error *trouble)
{
    struct tutti_lobby *lobby = (struct tutti_lobby *)tenant;
    pthread_mutex_lock(&lobby->lock);
    lobby->trouble = *trouble;
    pthread_mutex_unlock(&lobby->lock);
}

void tutti_lobby_open(struct tutti_lobby *lobby, struct tutti_door *door,
                      struct tutti_identity identity, int notice)
{
    *lobby = (struct tutti_lobby){
        {identity, admit, raise_alarm, NULL}, door, notice, .lock = PTHREAD_MUTEX_INITIALIZER};
    tutti_door_add(door, &lobby->tenant);
}

tutti_status tutti_lobby_find(struct tutti_lobby *lobby, struct tutti_greeting *greeting,
                              int *socket, struct tutti_error *error)
{
    pthread_mutex_lock(&lobby->lock);
    const struct tutti_guest *guest = find(lobby, greeting);
    *error = lobby->trouble;
    pthread_mutex_unlock(&lobby->lock);
    *socket = guest != NULL ? guest->socket : -1;
    if (guest != NULL) {
        *greeting = guest->greeting;
        return TUTTI_OK;
    }
    return error->status;
}

bool tutti_lobby_leave(struct tutti_lobby *lobby, const struct tutti_error *farewell)
{
    pthread_mutex_lock(&lobby->lock);
    bool first = lobby->farewell.status == TUTTI_OK;
    if (first) {
        lobby->farewell = *farewell;
    }
    for (struct tutti_guest *guest = lobby->guests; guest != NULL && first; guest = guest->next) {
        tutti_frame_post_failure(guest->socket, lobby->tenant.identity, farewell);
        shutdown(guest->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&lobby->lock);
    return first;
}

void tutti_lobby_close(struct tutti_lobby *lobby)
{
    tutti_door_remove(lobby->door, &lobby->tenant);
    while (lobby->guests != NULL) {
        struct tutti_guest *guest = lobby->guests;
        lobby->guests = guest->next;
        tutti_close(&guest->socket);
        free(guest);
    }
}
