/* What is inside a tutti_id. */
#pragma once

#include "base/error.h"

/* Raise it with any change to a frame, to the heap or to a protocol. */
#define TUTTI_WIRE_VERSION 1

struct tutti_identity {
    uint32_t magic;
    uint32_t wire_version;
    uint64_t name;     /* public: it is part of the sockets' names, which anyone can list */
    uint64_t token[2]; /* secret: it admits a connection */
    uint64_t machine;  /* of the process that made the id; 0 if unknown */
};

TUTTI_MUST_CHECK tutti_status tutti_identity_create(tutti_id *id, struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_identity_open(const tutti_id *id,
                                                  struct tutti_identity *identity,
                                                  struct tutti_error *error);

/* A child's identity. Ranks that give the same bytes get the same one. */
struct tutti_identity tutti_identity_derive(struct tutti_identity parent, const void *bytes,
                                            size_t count);
