/*
 * The control frames of the mesh, the rendezvous and the bridge: a fixed header and a payload, on a
 * Unix or TCP stream. On a Unix socket a frame can carry one descriptor. No call blocks. One thread
 * at a time may use a reader.
 */
#pragma once

#include <sys/socket.h>

#include "ipc/sockets/identity.h"

/* The longest payloads. */
enum {
    TUTTI_FRAME_LIMIT = 64 << 10,
    TUTTI_HANDSHAKE_LIMIT = 512, /* in a hello to a listener, and in its answer */
};

/* The types of frames outside a mesh. Inside one, the type is an enum tutti_topic. */
enum tutti_frame_type {
    TUTTI_FRAME_HELLO = 100,
    TUTTI_FRAME_WELCOME, /* a number that is unique to the handler that accepted the hello */
    TUTTI_FRAME_FAILURE, /* a struct tutti_error */
    TUTTI_FRAME_RECORD,  /* a struct tutti_record, and its body */
    TUTTI_FRAME_TABLE,   /* a part of the table of all records' bodies */
    TUTTI_FRAME_WHO_IS_MISSING,
    TUTTI_FRAME_MISSING,   /* the answer to that: the ranks, as text */
    TUTTI_FRAME_HOST,      /* the record of the rank in whose process a hub runs */
    TUTTI_FRAME_STATUS,    /* the reply to a status query */
    TUTTI_FRAME_RECONNECT, /* the hello came too late; this frame has no name or token */
    TUTTI_FRAME_DEPARTURE, /* a struct tutti_error, which counts only if the round has not ended */
};

/* This header stays as it is in every wire version, so that versions can tell each other apart. */
struct tutti_frame_header {
    struct tutti_identity identity;
    uint32_t wire_version;
    uint32_t type;
    uint32_t sequence;
    uint32_t length; /* of the payload */
};

struct tutti_frame_header tutti_frame_header_of(struct tutti_identity identity, uint32_t type,
                                                uint32_t sequence, size_t length);

/* Whether the frame has that communicator's name and token. */
bool tutti_frame_is_for(const struct tutti_frame_header *header, struct tutti_identity identity);

/* Fails with a usage error if the frame's sender has another wire version. */
TUTTI_MUST_CHECK tutti_status tutti_frame_check_version(const struct tutti_frame_header *header,
                                                        struct tutti_error *error);

/* For a short frame on a socket that has room for it. `descriptor` may be -1, and stays the
 * caller's. Returns false, with errno set, on failure. */
bool tutti_frame_send(int socket, struct tutti_frame_header header, const void *payload,
                      int descriptor);

/* The same with no descriptor, for a caller whose next read will show a failure. */
void tutti_frame_post(int socket, struct tutti_identity identity, enum tutti_frame_type type,
                      uint32_t sequence, const void *payload, size_t length);
void tutti_frame_post_failure(int socket, struct tutti_identity identity,
                              const struct tutti_error *failure);

/* Assembles one frame from reads of any size, and owns its payload and descriptor. It starts
 * zeroed. */
struct tutti_reader {
    struct tutti_frame_header header;
    unsigned char *payload; /* followed by a zero byte, so that it can be read as text */
    size_t got;
    int descriptor;
    bool has_descriptor;  /* clear this to take the descriptor over */
    bool lost_descriptor; /* one was sent, but this process is at its limit */
};

enum tutti_reception {
    TUTTI_GOT_FRAME,
    TUTTI_GOT_NOTHING, /* no whole frame yet */
    TUTTI_GOT_END,     /* the stream has ended, and errno is set if a call failed */
};

/* Reads no further than the end of the frame, which stays valid until the next call. A payload
 * longer than `limit` ends the stream before anything is allocated. */
enum tutti_reception tutti_reader_read(struct tutti_reader *reader, int socket, uint32_t limit);

void tutti_reader_release(struct tutti_reader *reader);

/* Decodes a failure frame. The status is never TUTTI_OK. */
tutti_status tutti_frame_failure(const struct tutti_reader *reader, struct tutti_error *error);
