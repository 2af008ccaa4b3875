#include "multinode/tcp/frames.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"

static ssize_t receive(struct tutti_reader *reader, int socket, void *bytes, size_t count)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } space;
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, count},
                             .msg_iovlen = 1,
                             .msg_control = &space,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length > 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)) &&
        space.header.cmsg_type == SCM_RIGHTS) {
        int descriptor;
        memcpy(&descriptor, space.bytes + CMSG_LEN(0), sizeof descriptor);
        tutti_close(&descriptor);
        reader->got_descriptor = true;
    }
    return length;
}

static bool is_whole(const struct tutti_reader *reader)
{
    return reader->payload != NULL && reader->got == sizeof reader->header + reader->header.length;
}

enum tutti_reception tutti_reader_read(struct tutti_reader *reader, int socket, uint32_t limit)
{
    const size_t head = sizeof reader->header;
    if (is_whole(reader)) {
        tutti_reader_release(reader);
    }
    while (!is_whole(reader)) {
        if (reader->got == head && reader->payload == NULL) {
            /* The extra byte ends a text. */
            reader->payload =
                reader->header.length <= limit ? calloc(reader->header.length + 1, 1) : NULL;
            if (reader->payload == NULL) {
                return TUTTI_GOT_END;
            }
            continue;
        }
        ssize_t length =
            reader->payload == NULL
                ? receive(reader, socket, (char *)&reader->header + reader->got, head - reader->got)
                : receive(reader, socket, reader->payload + (reader->got - head),
                          head + reader->header.length - reader->got);
        if (length <= 0) {
            return length < 0 && errno == EAGAIN ? TUTTI_GOT_NOTHING : TUTTI_GOT_END;
        }
        reader->got += (size_t)length;
    }
    return TUTTI_GOT_FRAME;
}

void tutti_reader_release(struct tutti_reader *reader)
{
    free(reader->payload);
    *reader = (struct tutti_reader){0};
}

tutti_status tutti_frame_failure(const struct tutti_reader *reader, struct tutti_error *error)
{
    tutti_error_parse(error, reader->payload, reader->header.length);
    return error->status;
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
