#include "multinode/tcp/clients.h"

#include <errno.h>
#include <sys/resource.h>

#include "base/descriptors.h"
#include "ipc/sockets/control.h"

#define HELLO_SECONDS 1.0

enum {
    CLIENT_LIMIT = 64,
    DESCRIPTORS_PER_CLIENT = 32 /* of the process's limit */
};

struct client {
    struct tutti_watch watch;
    tutti_hello_handler *on_hello;
    void *listener; /* NULL if the place has never been used */
    struct tutti_reader reader;
};

static struct client clients[CLIENT_LIMIT];

static bool is_open(const struct client *client)
{
    return client->listener != NULL && client->watch.descriptor >= 0;
}

static int count_open(void)
{
    int count = 0;
    for (int index = 0; index < CLIENT_LIMIT; index++) {
        count += is_open(&clients[index]);
    }
    return count;
}

/* The reserve stays free while there are callers, so that the first costs the job no descriptor. */
static void settle_reserve(void)
{
    int cause = errno;
    if (count_open() == 0) {
        tutti_control_restore_reserve();
    }
    errno = cause;
}

static void close_client(struct client *client)
{
    tutti_reader_release(&client->reader);
    tutti_control_end(&client->watch);
}

static void ask_to_reconnect(const struct client *client)
{
    tutti_frame_post(client->watch.descriptor, (struct tutti_identity){0}, TUTTI_FRAME_RECONNECT, 0,
                     "", 0);
}

/* It ends the watch itself, since the reserve needs the descriptor. */
static bool read_hello(struct tutti_watch *watch)
{
    struct client *client = (struct client *)watch;
    enum tutti_reception got =
        tutti_reader_read(&client->reader, watch->descriptor, TUTTI_HANDSHAKE_LIMIT);
    if (got == TUTTI_GOT_NOTHING && watch->due > 0) {
        return true;
    }
    watch->due = 0;
    if (got == TUTTI_GOT_NOTHING) {
        ask_to_reconnect(client);
    } else if (got == TUTTI_GOT_FRAME) {
        client->on_hello(client->listener, watch->descriptor, &client->reader);
    }
    close_client(client);
    settle_reserve();
    return true;
}

/* `due` is 0 in the caller whose hello is being handled, which must stay. */
bool tutti_clients_drop_oldest(void)
{
    struct client *oldest = NULL;
    for (struct client *client = clients; client < clients + CLIENT_LIMIT; client++) {
        if (is_open(client) && client->watch.due > 0 &&
            (oldest == NULL || client->watch.due < oldest->watch.due)) {
            oldest = client;
        }
    }
    if (oldest != NULL) {
        ask_to_reconnect(oldest);
        close_client(oldest);
    }
    return oldest != NULL;
}

static bool is_allowed(int connection)
{
    int family = 0;
    getsockopt(connection, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family != AF_UNIX || tutti_socket_is_same_user(connection);
}

int tutti_clients_accept(int listen_socket)
{
    int connection;
    tutti_control_free_reserve();
    do {
        connection = accept4(listen_socket, NULL, NULL, SOCK_CLOEXEC);
    } while (connection < 0 && (errno == EMFILE || errno == ENFILE) && tutti_clients_drop_oldest());
    if (connection >= 0 && !is_allowed(connection)) {
        tutti_close(&connection);
        errno = EACCES;
    }
    if (connection < 0) {
        settle_reserve();
    }
    return connection;
}

/* Linux gives out the lowest free number, so a high one shows that descriptors are getting short.
 */
static int most_clients(int newest)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t share =
        (rlim_t)newest < limit.rlim_cur / 2 ? limit.rlim_cur / DESCRIPTORS_PER_CLIENT : 1;
    return share < 1 ? 1 : share < CLIENT_LIMIT ? (int)share : CLIENT_LIMIT;
}

void tutti_clients_add(int connection, tutti_hello_handler *on_hello, void *listener)
{
    struct client *client = clients;
    for (int excess = count_open() + 1 - most_clients(connection); excess > 0; excess--) {
        tutti_clients_drop_oldest();
    }
    while (is_open(client)) {
        client++;
    }
    tutti_reader_release(&client->reader);
    client->watch =
        (struct tutti_watch){connection, read_hello, .due = tutti_seconds() + HELLO_SECONDS};
    client->on_hello = on_hello;
    client->listener = listener;
    tutti_control_watch(&client->watch);
    read_hello(&client->watch);
}

/* While this waits, a place can pass to another door's caller. */
void tutti_clients_forget(const void *listener)
{
    for (struct client *client = clients; client < clients + CLIENT_LIMIT; client++) {
        while (is_open(client) && client->listener == listener) {
            shutdown(client->watch.descriptor, SHUT_RDWR);
            tutti_control_wait(tutti_seconds() + 1);
        }
    }
}
