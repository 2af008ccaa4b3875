/* Control frames on a stream socket. They have the same header as those inside a node. */
#pragma once

#include "ipc/sockets/frame.h"

enum {
    TUTTI_FRAME_LIMIT = 64 << 10, /* of a payload */
    TUTTI_HANDSHAKE_LIMIT = 512,  /* the same, in a hello and its answer */
};

enum tutti_frame_type {
    TUTTI_FRAME_HELLO = 100,
    TUTTI_FRAME_WELCOME, /* a number that tells this tenant from all others */
    TUTTI_FRAME_FAILURE, /* a struct tutti_error */
    TUTTI_FRAME_RECORD,
    TUTTI_FRAME_TABLE,          /* a part of it */
    TUTTI_FRAME_WHO_IS_MISSING, /* about who is missing */
    TUTTI_FRAME_MISSING,        /* their numbers, as text */
    TUTTI_FRAME_HOST,           /* the card of the rank in whose process a hub runs */
    TUTTI_FRAME_STATUS,         /* the answer to an enquiry at a lobby */
    TUTTI_FRAME_RECONNECT, /* the door could wait no longer for the hello; it has no name or token
                            */
    TUTTI_FRAME_DEPARTURE, /* a struct tutti_error, which counts only if the round has not ended */
};

/* Puts one frame together from reads of any size. It starts zeroed. */
struct tutti_reader {
    struct tutti_frame_header header;
    unsigned char *payload;
    size_t got;
    bool got_descriptor; /* it has been closed again: only its arrival matters */
};

/* Does not block, and reads no further than the frame's end. A longer payload than `limit` ends the
 * stream before anything is allocated. A frame lasts until the next call. */
enum tutti_reception tutti_reader_read(struct tutti_reader *reader, int socket, uint32_t limit);

void tutti_reader_release(struct tutti_reader *reader);

/* What a failure frame says. Its status is always an error. */
tutti_status tutti_frame_failure(const struct tutti_reader *reader, struct tutti_error *error);

/* For a short frame on a socket that has room for it. If it fails, the next read shows that. */
void tutti_frame_post(int socket, struct tutti_identity identity, enum tutti_frame_type type,
                      uint32_t sequence, const void *payload, size_t length);

void tutti_frame_post_failure(int socket, struct tutti_identity identity,
                              const struct tutti_error *failure);
