/* Sends frames, and assembles them from a stream. */
#include "ipc/sockets/frame.h"

#include <errno.h>
#include <stdlib.h>

#include "base/descriptors.h"

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

struct tutti_frame_header tutti_frame_header_of(struct tutti_identity identity, uint32_t type,
                                                uint32_t sequence, size_t length)
{
    return (struct tutti_frame_header){.identity = identity,
                                       .wire_version = TUTTI_WIRE_VERSION,
                                       .type = type,
                                       .sequence = sequence,
                                       .length = (uint32_t)length};
}

/* It has no early exit, so that its duration does not show how much of a token was right. */
bool tutti_frame_is_for(const struct tutti_frame_header *header, struct tutti_identity identity)
{
    const struct tutti_identity *theirs = &header->identity;
    return ((theirs->name ^ identity.name) | (theirs->token[0] ^ identity.token[0]) |
            (theirs->token[1] ^ identity.token[1])) == 0;
}

tutti_status tutti_frame_check_version(const struct tutti_frame_header *header,
                                       struct tutti_error *error)
{
    return header->wire_version == TUTTI_WIRE_VERSION
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                            "a rank speaks wire version %u and another version %u: all ranks must "
                            "load the same release",
                            header->wire_version, TUTTI_WIRE_VERSION);
}

bool tutti_frame_send(int socket, struct tutti_frame_header header, const void *payload,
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
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

void tutti_frame_post(int socket, struct tutti_identity identity, enum tutti_frame_type type,
                      uint32_t sequence, const void *payload, size_t length)
{
    tutti_frame_send(socket, tutti_frame_header_of(identity, type, sequence, length), payload, -1);
}

void tutti_frame_post_failure(int socket, struct tutti_identity identity,
                              const struct tutti_error *failure)
{
    tutti_frame_post(socket, identity, TUTTI_FRAME_FAILURE, 0, failure, tutti_error_bytes(failure));
}

/* A descriptor arrives with its frame's first byte. Once the reader has one it offers no room for
 * another, and Linux closes any more. */
static ssize_t receive(struct tutti_reader *reader, int socket, struct iovec span)
{
    union descriptor_space space;
    struct msghdr message = {.msg_iov = &span, .msg_iovlen = 1, .msg_control = &space};
    message.msg_controllen = reader->has_descriptor ? 0 : CMSG_LEN(sizeof(int));
    ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length > 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)) &&
        space.header.cmsg_type == SCM_RIGHTS) {
        memcpy(&reader->descriptor, space.bytes + CMSG_LEN(0), sizeof reader->descriptor);
        reader->has_descriptor = true;
    }
    reader->lost_descriptor |= (message.msg_flags & MSG_CTRUNC) != 0;
    return length;
}

static bool is_whole(const struct tutti_reader *reader)
{
    return reader->payload != NULL && reader->got == sizeof reader->header + reader->header.length;
}

/* A peer that closes a Unix stream with frames unread causes ECONNRESET. Linux reports that only
 * after the frames that the peer sent, so its close reason is not lost. */
enum tutti_reception tutti_reader_read(struct tutti_reader *reader, int socket, uint32_t limit)
{
    const size_t head = sizeof reader->header;
    if (is_whole(reader)) {
        tutti_reader_release(reader);
    }
    while (!is_whole(reader)) {
        size_t got = reader->got;
        if (got == head && reader->payload == NULL) {
            reader->payload =
                reader->header.length <= limit ? calloc(reader->header.length + 1, 1) : NULL;
            if (reader->payload == NULL) {
                return TUTTI_GOT_END;
            }
            continue;
        }
        ssize_t length =
            receive(reader, socket,
                    got < head ? (struct iovec){(char *)&reader->header + got, head - got}
                               : (struct iovec){reader->payload + (got - head),
                                                head + reader->header.length - got});
        if (length <= 0) {
            return length < 0 && errno == EAGAIN ? TUTTI_GOT_NOTHING : TUTTI_GOT_END;
        }
        reader->got += (size_t)length;
    }
    return TUTTI_GOT_FRAME;
}

void tutti_reader_release(struct tutti_reader *reader)
{
    if (reader->has_descriptor) {
        tutti_close(&reader->descriptor);
    }
    free(reader->payload);
    *reader = (struct tutti_reader){0};
}

tutti_status tutti_frame_failure(const struct tutti_reader *reader, struct tutti_error *error)
{
    tutti_error_parse(error, reader->payload, reader->header.length);
    return error->status;
}
