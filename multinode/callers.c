#include "multinode/callers.h"

#include <errno.h>
#include <sys/resource.h>

#include "base/descriptors.h"
#include "ipc/control.h"

#define HELLO_SECONDS 1.0

enum {
    CALLER_LIMIT = 64,
    DESCRIPTORS_PER_CALLER = 32 /* of the process's limit */
};

struct caller {
    struct tutti_watch watch;
    tutti_hello_handler *handler;
    void *door; /* NULL if the place has never been used */
    struct tutti_reader reader;
};

static struct caller callers[CALLER_LIMIT];

static bool is_open(const struct caller *caller)
{
    return caller->door != NULL && caller->watch.descriptor >= 0;
}

static int count_open(void)
{
    int count = 0;
    for (int index = 0; index < CALLER_LIMIT; index++) {
        count += is_open(&callers[index]);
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

static void close_caller(struct caller *caller)
{
    tutti_reader_release(&caller->reader);
    tutti_control_end(&caller->watch);
}

static void ask_to_redial(const struct caller *caller)
{
    tutti_frame_post(caller->watch.descriptor, (struct tutti_identity){0}, TUTTI_FRAME_REDIAL, 0,
                     "", 0);
}

/* It ends the watch itself, since the reserve needs the descriptor. */
static bool hear(struct tutti_watch *watch)
{
    struct caller *caller = (struct caller *)watch;
    enum tutti_reception got =
        tutti_reader_read(&caller->reader, watch->descriptor, TUTTI_GREETING_LIMIT);
    if (got == TUTTI_GOT_NOTHING && watch->due > 0) {
        return true;
    }
    watch->due = 0;
    if (got == TUTTI_GOT_NOTHING) {
        ask_to_redial(caller);
    } else if (got == TUTTI_GOT_FRAME) {
        caller->handler(caller->door, watch->descriptor, &caller->reader);
    }
    close_caller(caller);
    settle_reserve();
    return true;
}

/* `due` is 0 in the caller whose hello is being handled, which must stay. */
bool tutti_callers_drop_oldest(void)
{
    struct caller *oldest = NULL;
    for (struct caller *caller = callers; caller < callers + CALLER_LIMIT; caller++) {
        if (is_open(caller) && caller->watch.due > 0 &&
            (oldest == NULL || caller->watch.due < oldest->watch.due)) {
            oldest = caller;
        }
    }
    if (oldest != NULL) {
        ask_to_redial(oldest);
        close_caller(oldest);
    }
    return oldest != NULL;
}

static bool is_allowed(int connection)
{
    int family = 0;
    getsockopt(connection, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family != AF_UNIX || tutti_socket_is_same_user(connection);
}

int tutti_callers_accept(int listener)
{
    int connection;
    tutti_control_free_reserve();
    do {
        connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    } while (connection < 0 && (errno == EMFILE || errno == ENFILE) && tutti_callers_drop_oldest());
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
static int most_callers(int newest)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t share =
        (rlim_t)newest < limit.rlim_cur / 2 ? limit.rlim_cur / DESCRIPTORS_PER_CALLER : 1;
    return share < 1 ? 1 : share < CALLER_LIMIT ? (int)share : CALLER_LIMIT;
}

void tutti_callers_add(int connection, tutti_hello_handler *handler, void *door)
{
    struct caller *caller = callers;
    for (int excess = count_open() + 1 - most_callers(connection); excess > 0; excess--) {
        tutti_callers_drop_oldest();
    }
    while (is_open(caller)) {
        caller++;
    }
    tutti_reader_release(&caller->reader);
    caller->watch = (struct tutti_watch){connection, hear, .due = tutti_seconds() + HELLO_SECONDS};
    caller->handler = handler;
    caller->door = door;
    tutti_control_watch(&caller->watch);
    hear(&caller->watch);
}

/* While this waits, a place can pass to another door's caller. */
void tutti_callers_forget(const void *door)
{
    for (struct caller *caller = callers; caller < callers + CALLER_LIMIT; caller++) {
        while (is_open(caller) && caller->door == door) {
            shutdown(caller->watch.descriptor, SHUT_RDWR);
            tutti_control_wait(tutti_seconds() + 1);
        }
    }
}
