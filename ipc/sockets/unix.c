/* Naming, listening, connecting and accepting on abstract Unix sockets. */
#include "ipc/sockets/unix.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/descriptors.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

socklen_t tutti_unix_address(uint64_t name, int rank, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "tutti-%016" PRIx64 "-%d", name, rank);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

bool tutti_unix_is_same_user(int connection)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

static tutti_status open_socket(int *made, struct tutti_error *error)
{
    *made = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    return *made >= 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "opening a Unix socket");
}

tutti_status tutti_unix_listen(uint64_t name, int rank, int *listener, struct tutti_error *error)
{
    struct sockaddr_un address;
    socklen_t length = tutti_unix_address(name, rank, &address);
    TUTTI_TRY(open_socket(listener, error));
    if (bind(*listener, (struct sockaddr *)&address, length) == 0 &&
        listen(*listener, SOMAXCONN) == 0) {
        return TUTTI_OK;
    }
    tutti_status status =
        errno == EADDRINUSE
            ? TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                         "rank is %d, which another caller with this id has already taken", rank)
            : TUTTI_FAIL_ERRNO(error, "listening on a Unix socket");
    tutti_close(listener);
    return status;
}

tutti_status tutti_unix_connect(uint64_t name, int rank, int *connection, struct tutti_error *error)
{
    struct sockaddr_un address;
    socklen_t length = tutti_unix_address(name, rank, &address);
    tutti_status status = TUTTI_OK;
    TUTTI_TRY(open_socket(connection, error));
    if (connect(*connection, (struct sockaddr *)&address, length) != 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN) {
            status = TUTTI_FAIL_ERRNO(error, "connecting to rank %d", rank);
        }
        tutti_close(connection);
    } else if (!tutti_unix_is_same_user(*connection)) {
        tutti_close(connection);
    }
    return status;
}

tutti_status tutti_unix_accept(int listener, int *connection, struct tutti_error *error)
{
    while ((*connection = accept4(listener, NULL, NULL, SOCKET_FLAGS)) >= 0 &&
           !tutti_unix_is_same_user(*connection)) {
        close(*connection);
    }
    if (*connection < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        return TUTTI_FAIL_ERRNO(error, "accepting a peer's connection");
    }
    return TUTTI_OK;
}
