#include "multinode/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/running_time.h"
#include "multinode/silence.h"

/* Once it has connected it waits for as long as the other machine answers: a peer that is stopped
 * is slow, not gone. */
struct attempt {
    int socket;
    double start;
    bool connected;
    bool redials; /* the door has dropped it before its hello came */
    int fate;     /* an errno value */
    struct tutti_reader reader;
};

void tutti_dial_aim(struct tutti_dial *dial, const struct tutti_addresses *addresses)
{
    dial->count = addresses->count < TUTTI_ADDRESS_LIMIT ? addresses->count : TUTTI_ADDRESS_LIMIT;
    for (int index = 0; index < dial->count; index++) {
        dial->endpoints[index] = tutti_endpoint_of(addresses, index);
    }
}

static void end(struct attempt *attempt, int fate)
{
    attempt->fate = fate;
    tutti_close(&attempt->socket);
}

static tutti_status begin(struct attempt *attempt, const struct tutti_endpoint *endpoint,
                          struct tutti_error *error)
{
    int family = endpoint->any.sa_family;
    tutti_reader_release(&attempt->reader);
    *attempt = (struct attempt){.start = tutti_running_seconds()};
    attempt->socket =
        tutti_keep_from_children(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (attempt->socket < 0) {
        attempt->fate = errno;
        return errno == EAFNOSUPPORT ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "opening a socket");
    }
    if (family != AF_UNIX) {
        tutti_set_tcp_options(attempt->socket);
    }
    if (connect(attempt->socket, &endpoint->any, endpoint->length) != 0 && errno != EINPROGRESS) {
        end(attempt, errno);
    } else if (family == AF_UNIX && !tutti_socket_is_same_user(attempt->socket)) {
        end(attempt, EACCES);
    }
    return TUTTI_OK;
}

/* A connection that has been made and broken again is read too, for what the door has said. */
static void greet(const struct tutti_dial *dial, struct attempt *attempt)
{
    int fate = 0;
    getsockopt(attempt->socket, SOL_SOCKET, SO_ERROR, &fate, &(socklen_t){sizeof fate});
    if (fate != 0 && fate != EPIPE && fate != ECONNRESET) {
        end(attempt, fate);
        return;
    }
    attempt->connected = true;
    tutti_frame_post(attempt->socket, dial->identity, TUTTI_FRAME_HELLO, 0, dial->hello,
                     dial->hello_bytes);
}

static tutti_status hear(struct tutti_dial *dial, struct attempt *attempt,
                         struct tutti_error *error)
{
    const struct tutti_reader *reader = &attempt->reader;
    errno = 0;
    enum tutti_reception got =
        tutti_reader_read(&attempt->reader, attempt->socket, TUTTI_GREETING_LIMIT);
    bool ours = got == TUTTI_GOT_FRAME && tutti_frame_is_for(&reader->header, dial->identity);
    if (ours && reader->header.type == TUTTI_FRAME_FAILURE) {
        return tutti_frame_failure(reader, error);
    }
    if (ours && reader->header.type == TUTTI_FRAME_WELCOME &&
        reader->header.length == sizeof dial->welcome) {
        memcpy(&dial->welcome, reader->payload, sizeof dial->welcome);
        dial->got_descriptor = reader->got_descriptor;
        dial->connection = attempt->socket;
        attempt->socket = -1;
        fcntl(dial->connection, F_SETFL, 0);
    } else if (got != TUTTI_GOT_NOTHING) {
        attempt->redials = got == TUTTI_GOT_FRAME && reader->header.type == TUTTI_FRAME_REDIAL;
        end(attempt, tutti_means_silence(errno) ? errno : ECONNRESET);
    }
    return TUTTI_OK;
}

/* Waits a moment for the attempts, and takes each of them a step on. Sets `*over` if that is all.
 */
static tutti_status attend(struct tutti_dial *dial, struct attempt *attempts, int begun, bool *over,
                           struct tutti_error *error)
{
    struct pollfd polls[TUTTI_ADDRESS_LIMIT + 1] = {{dial->interrupt, POLLIN, 0}};
    for (int index = 0; index < begun; index++) {
        short event = attempts[index].connected ? POLLIN : POLLOUT;
        polls[index + 1] = (struct pollfd){attempts[index].socket, event, 0};
    }
    poll(polls, (nfds_t)begun + 1, 50);
    for (int index = 0; index < begun && dial->connection < 0; index++) {
        if (polls[index + 1].revents != 0 && attempts[index].connected) {
            TUTTI_TRY(hear(dial, &attempts[index], error));
        } else if (polls[index + 1].revents != 0) {
            greet(dial, &attempts[index]);
        }
    }
    *over = dial->connection >= 0 || polls[0].revents != 0 || !dial->keeps_going(dial->context);
    return TUTTI_OK;
}

/* Keep-alives do not watch a connection whose hello has not been acknowledged. */
static bool is_unanswered(const struct attempt *attempt, double now)
{
    return attempt->connected ? tutti_socket_is_silent(attempt->socket)
                              : now - attempt->start > tutti_silence_seconds();
}

static tutti_status race(struct tutti_dial *dial, struct attempt *attempts,
                         struct tutti_error *error)
{
    double start = tutti_running_seconds();
    int begun = 0;
    for (bool over = false; !over;) {
        double now = tutti_running_seconds();
        int live = 0;
        for (int index = 0; index < begun; index++) {
            if (attempts[index].redials) {
                TUTTI_TRY(begin(&attempts[index], &dial->endpoints[index], error));
            }
            if (attempts[index].socket >= 0 && is_unanswered(&attempts[index], now)) {
                end(&attempts[index], ETIMEDOUT);
            }
            live += attempts[index].socket >= 0;
        }
        if (begun < dial->count && (live == 0 || now - start >= begun * TUTTI_HEAD_START)) {
            TUTTI_TRY(begin(&attempts[begun], &dial->endpoints[begun], error));
            begun++;
        } else if (live > 0) {
            TUTTI_TRY(attend(dial, attempts, begun, &over, error));
        } else {
            over = true;
        }
    }
    return TUTTI_OK;
}

static void sum_up(struct tutti_dial *dial, const struct attempt *attempts)
{
    dial->tried[0] = '\0';
    dial->is_closed = true;
    dial->is_unwanted = true;
    dial->has_connected = false;
    dial->has_failed = true;
    for (int index = 0; index < dial->count; index++) {
        char address[TUTTI_ADDRESS_TEXT];
        char meaning[64];
        int fate = attempts[index].redials ? 0 : attempts[index].fate;
        dial->is_closed &= fate == ECONNREFUSED;
        dial->is_unwanted &= fate == ECONNREFUSED || fate == ECONNRESET;
        dial->has_connected |= attempts[index].connected;
        dial->has_failed &= fate != 0;
        tutti_endpoint_describe(&dial->endpoints[index], address);
        tutti_append(dial->tried, sizeof dial->tried, "%s%s (%s)",
                     dial->tried[0] != '\0' ? ", " : "", address,
                     fate != 0 ? strerror_r(fate, meaning, sizeof meaning) : "no answer");
    }
}

static void hang_up(struct tutti_dial *dial, struct attempt *attempts)
{
    dial->is_late = false;
    for (struct attempt *attempt = attempts; attempt < attempts + dial->count; attempt++) {
        bool is_late = dial->connection < 0 && attempt->connected && attempt->socket >= 0;
        if (is_late && !dial->is_late && dial->unanswered != NULL) {
            *dial->unanswered = attempt->socket;
            attempt->socket = -1;
        }
        dial->is_late |= is_late;
        tutti_close(&attempt->socket);
        tutti_reader_release(&attempt->reader);
    }
}

tutti_status tutti_dial(struct tutti_dial *dial, struct tutti_error *error)
{
    struct attempt attempts[TUTTI_ADDRESS_LIMIT];
    for (int index = 0; index < TUTTI_ADDRESS_LIMIT; index++) {
        attempts[index] = (struct attempt){.socket = -1};
    }
    dial->connection = -1;
    tutti_status status = race(dial, attempts, error);
    sum_up(dial, attempts);
    hang_up(dial, attempts);
    return status;
}

bool tutti_dial_has_time(void *deadline)
{
    return tutti_running_seconds() < *(const double *)deadline;
}
