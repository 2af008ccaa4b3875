/* One round of a meeting: the cards that have come, and the table that they make. */
#pragma once

#include "base/ranks.h"
#include "ipc/sockets/frame.h"

enum {
    TUTTI_RECORD_LIMIT = 1024 /* of a card's body */
};

/* Takes the payload of a host frame, unless it is malformed. */
void tutti_record_take(struct tutti_record *record, const struct tutti_reader *frame);

/* For a connection that has just ended, with errno 0 or its cause. `stranger` names whoever has
 * sent no card. */
tutti_status tutti_record_explain_loss(const struct tutti_record *record, const char *stranger,
                                       struct tutti_error *error);

/* It starts zeroed. */
struct tutti_round {
    uint32_t ranks;
    uint32_t body_bytes;
    uint32_t present;
    struct tutti_record *records; /* `ranks` is 0 in those that are missing */
    unsigned char *table;         /* the bodies, in rank order */
};

/* Takes the payload of a card frame, and gives its rank. */
TUTTI_MUST_CHECK tutti_status tutti_round_add(struct tutti_round *round,
                                              const unsigned char *payload, size_t length,
                                              uint32_t *rank, struct tutti_error *error);

/* Writes a rank's card as it came, and returns its length; 0 if it is missing. */
size_t tutti_round_copy(const struct tutti_round *round, uint32_t rank, unsigned char *payload);

/* Such as "1, 4 to 7". */
void tutti_round_missing(const struct tutti_round *round, char *text, size_t capacity);

void tutti_round_clear(struct tutti_round *round);
