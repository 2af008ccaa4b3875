/*
 * One round of a rendezvous: the records that have come, and the table of their bodies. A hub owns
 * its round, and uses it under its lock.
 */
#pragma once

#include "base/ranks.h"
#include "ipc/sockets/frame.h"

enum {
    TUTTI_RECORD_LIMIT = 1024 /* of the body that follows a record: a rank's part of the table */
};

/* Takes the payload of a host frame, unless it is malformed. */
void tutti_record_take(struct tutti_record *record, const struct tutti_reader *frame);

/* Sets the error for a connection that has just ended, with errno 0 or its cause. If no record has
 * come on it, the text names `unknown_peer`. */
tutti_status tutti_record_explain_loss(const struct tutti_record *record, const char *unknown_peer,
                                       struct tutti_error *error);

/* It starts zeroed. */
struct tutti_round {
    uint32_t ranks;
    uint32_t body_bytes;
    uint32_t present;
    struct tutti_record *records; /* `ranks` is 0 in those that are missing */
    unsigned char *table;         /* the bodies, in rank order */
};

/* Takes the payload of a record frame, and gives its rank. */
TUTTI_MUST_CHECK tutti_status tutti_round_add(struct tutti_round *round,
                                              const unsigned char *payload, size_t length,
                                              uint32_t *rank, struct tutti_error *error);

/* Writes a rank's record and body as they came, and returns its length; 0 if it is missing. */
size_t tutti_round_copy(const struct tutti_round *round, uint32_t rank, unsigned char *payload);

/* Describes the ranks whose records have not come, as in "1, 4 to 7". */
void tutti_round_missing(const struct tutti_round *round, char *text, size_t capacity);

void tutti_round_clear(struct tutti_round *round);
