#include "multinode/meeting/roll.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "multinode/silence.h"

static tutti_status begin(struct tutti_roll *roll, uint32_t ranks, size_t body_bytes,
                          struct tutti_error *error)
{
    *roll = (struct tutti_roll){ranks, (uint32_t)body_bytes, 0, calloc(ranks, sizeof *roll->cards),
                                calloc(ranks * body_bytes + 1, 1)};
    if (roll->cards == NULL || roll->table == NULL) {
        tutti_roll_clear(roll);
        return TUTTI_FAIL_MEMORY(error);
    }
    return TUTTI_OK;
}

static uint32_t first_present(const struct tutti_roll *roll)
{
    uint32_t rank = 0;
    while (roll->cards[rank].ranks == 0) {
        rank++;
    }
    return rank;
}

tutti_status tutti_roll_add(struct tutti_roll *roll, const unsigned char *payload, size_t length,
                            uint32_t *rank, struct tutti_error *error)
{
    struct tutti_card card = {0};
    size_t body_bytes = length - sizeof card;
    if (length >= sizeof card) {
        memcpy(&card, payload, sizeof card);
    }
    if (card.rank >= card.ranks || card.ranks > TUTTI_MAX_RANKS || body_bytes > TUTTI_CARD_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "a peer sent a malformed card");
    }
    card.host[sizeof card.host - 1] = '\0';
    if (roll->cards == NULL) {
        TUTTI_TRY(begin(roll, card.ranks, body_bytes, error));
    }
    if (card.ranks != roll->ranks) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "rank %u counts %u ranks, but rank %u counts %u", card.rank, card.ranks,
                          first_present(roll), roll->ranks);
    }
    if (body_bytes != roll->body_bytes) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "ranks %u and %u are in different calls",
                          card.rank, first_present(roll));
    }
    const struct tutti_card *taken = &roll->cards[card.rank];
    if (taken->ranks != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "pid %d on %s wants to be rank %u, which pid %d on %s has already taken",
                          card.process, card.host, card.rank, taken->process, taken->host);
    }
    roll->cards[card.rank] = card;
    memcpy(roll->table + card.rank * body_bytes, payload + sizeof card, body_bytes);
    roll->present++;
    *rank = card.rank;
    return TUTTI_OK;
}

size_t tutti_roll_copy(const struct tutti_roll *roll, uint32_t rank, unsigned char *payload)
{
    const struct tutti_card *card = &roll->cards[rank];
    memcpy(payload, card, sizeof *card);
    memcpy(payload + sizeof *card, roll->table + rank * roll->body_bytes, roll->body_bytes);
    return card->ranks != 0 ? sizeof *card + roll->body_bytes : 0;
}

void tutti_card_take(struct tutti_card *card, const struct tutti_reader *frame)
{
    if (frame->header.length == sizeof *card) {
        memcpy(card, frame->payload, sizeof *card);
    }
}

tutti_status tutti_card_mourn(const struct tutti_card *card, const char *stranger,
                              struct tutti_error *error)
{
    const char *fate = tutti_means_silence(errno) ? TUTTI_SILENT : "exited or was killed";
    return card->ranks == 0 ? TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "%s %s", stranger, fate)
                            : TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s",
                                         (int)card->rank, card->process, card->host, fate);
}

void tutti_roll_missing(const struct tutti_roll *roll, char *text, size_t capacity)
{
    struct tutti_ranks missing = {0};
    for (uint32_t rank = 0; rank < roll->ranks; rank++) {
        if (roll->cards[rank].ranks == 0) {
            tutti_ranks_add(&missing, (int)rank);
        }
    }
    tutti_ranks_describe(&missing, text, capacity);
}

void tutti_roll_clear(struct tutti_roll *roll)
{
    free(roll->cards);
    free(roll->table);
    *roll = (struct tutti_roll){0};
}
