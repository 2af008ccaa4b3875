/* Frames on Unix sockets, each with at most one descriptor. No call here blocks. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ipc/sockets/identity.h"

enum {
    TUTTI_PAYLOAD_LIMIT = 1024
};

/* This header stays as it is in every wire version, so that versions can tell each other apart. */
struct tutti_frame_header {
    uint64_t communicator;
    uint64_t token[2];
    uint32_t wire_version;
    uint32_t type;
    uint32_t sequence;
    uint32_t length;
};

struct tutti_frame {
    struct tutti_frame_header header;
    unsigned char payload[TUTTI_PAYLOAD_LIMIT];
    int descriptor;       /* or -1; the receiver owns it */
    bool lost_descriptor; /* one was sent, but this process has no room for it */
};

/* The sockets have abstract names, so they need no file system and leave nothing behind. */
socklen_t tutti_socket_address(uint64_t name, int rank, struct sockaddr_un *address);

bool tutti_socket_is_same_user(int connection);

TUTTI_MUST_CHECK tutti_status tutti_socket_listen(uint64_t name, int rank, int *listener,
                                                  struct tutti_error *error);

/* Both give -1 if nobody is there yet. A process of another user counts as nobody. */
TUTTI_MUST_CHECK tutti_status tutti_socket_connect(uint64_t name, int rank, int *connection,
                                                   struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_socket_accept(int listener, int *connection,
                                                  struct tutti_error *error);

struct tutti_frame_header tutti_frame_header_of(struct tutti_identity identity, uint32_t type,
                                                uint32_t sequence, size_t length);

/* Whether the frame is of that communicator, and has its token. */
bool tutti_frame_is_for(const struct tutti_frame_header *header, struct tutti_identity identity);

/* Returns false, with errno set, on failure. `descriptor` may be -1. */
bool tutti_frame_send(int connection, struct tutti_frame_header header, const void *payload,
                      int descriptor);

enum tutti_reception {
    TUTTI_GOT_FRAME,
    TUTTI_GOT_NOTHING,
    TUTTI_GOT_END, /* the peer has closed, or has sent something that is no frame */
};

enum tutti_reception tutti_frame_receive(int connection, struct tutti_frame *frame);
