#include "ipc/sockets/frame.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/system.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

socklen_t tutti_socket_address(uint64_t name, int rank, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "tutti-%016" PRIx64 "-%d", name, rank);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

bool tutti_socket_is_same_user(int connection)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

static tutti_status open_socket(int *made, struct tutti_error *error)
{
    *made = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    return *made >= 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO(error, "opening a Unix socket");
}

tutti_status tutti_socket_listen(uint64_t name, int rank, int *listener, struct tutti_error *error)
{
    struct sockaddr_un address;
    socklen_t length = tutti_socket_address(name, rank, &address);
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

tutti_status tutti_socket_connect(uint64_t name, int rank, int *connection,
                                  struct tutti_error *error)
{
    struct sockaddr_un address;
    socklen_t length = tutti_socket_address(name, rank, &address);
    tutti_status status = TUTTI_OK;
    TUTTI_TRY(open_socket(connection, error));
    if (connect(*connection, (struct sockaddr *)&address, length) != 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN) {
            status = TUTTI_FAIL_ERRNO(error, "connecting to rank %d", rank);
        }
        tutti_close(connection);
    } else if (!tutti_socket_is_same_user(*connection)) {
        tutti_close(connection);
    }
    return status;
}

tutti_status tutti_socket_accept(int listener, int *connection, struct tutti_error *error)
{
    while ((*connection = accept4(listener, NULL, NULL, SOCKET_FLAGS)) >= 0 &&
           !tutti_socket_is_same_user(*connection)) {
        close(*connection);
    }
    if (*connection < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        return TUTTI_FAIL_ERRNO(error, "accepting a peer's connection");
    }
    return TUTTI_OK;
}

struct tutti_frame_header tutti_frame_header_of(struct tutti_identity identity, uint32_t type,
                                                uint32_t sequence, size_t length)
{
    return (struct tutti_frame_header){
        identity.name,      {identity.token[0], identity.token[1]},
        TUTTI_WIRE_VERSION, type,
        sequence,           (uint32_t)length,
    };
}

bool tutti_frame_is_for(const struct tutti_frame_header *header, struct tutti_identity identity)
{
    return ((header->communicator ^ identity.name) | (header->token[0] ^ identity.token[0]) |
            (header->token[1] ^ identity.token[1])) == 0;
}

bool tutti_frame_send(int connection, struct tutti_frame_header header, const void *payload,
                      int descriptor)
{
    struct iovec parts[] = {{&header, sizeof header}, {(void *)payload, header.length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = TUTTI_COUNT(parts)};
    union descriptor_space space = {.bytes = {0}};
    if (descriptor >= 0) {
        space.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(space.bytes + CMSG_LEN(0), &descriptor, sizeof descriptor);
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
    }
    return sendmsg(connection, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

enum tutti_reception tutti_frame_receive(int connection, struct tutti_frame *frame)
{
    struct iovec parts[] = {{&frame->header, sizeof frame->header},
                            {frame->payload, sizeof frame->payload}};
    union descriptor_space space;
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = TUTTI_COUNT(parts),
                             .msg_control = &space,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t length;
    /* A peer that closes with frames unread causes one reset, before the frames that it sent. */
    do {
        length = recvmsg(connection, &message, MSG_CMSG_CLOEXEC);
    } while (length < 0 && (errno == ECONNRESET || errno == EINTR));
    frame->descriptor = -1;
    if (length < 0) {
        return errno == EAGAIN ? TUTTI_GOT_NOTHING : TUTTI_GOT_END;
    }
    if (message.msg_controllen >= CMSG_LEN(sizeof(int)) && space.header.cmsg_type == SCM_RIGHTS) {
        memcpy(&frame->descriptor, space.bytes + CMSG_LEN(0), sizeof frame->descriptor);
    }
    frame->lost_descriptor = (message.msg_flags & MSG_CTRUNC) != 0;
    if ((size_t)length < sizeof frame->header || (message.msg_flags & MSG_TRUNC) != 0 ||
        frame->header.length != (size_t)length - sizeof frame->header) {
        tutti_close(&frame->descriptor);
        return TUTTI_GOT_END;
    }
    return TUTTI_GOT_FRAME;
}
