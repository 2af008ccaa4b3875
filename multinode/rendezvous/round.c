/* Validates records as they come from peers, and collects them in rank order. */
#include "multinode/rendezvous/round.h"

#include <errno.h>
#include <stdlib.h>

#include "multinode/tcp/keepalive.h"

static tutti_status begin(struct tutti_round *round, uint32_t ranks, size_t body_bytes,
                          struct tutti_error *error)
{
    *round = (struct tutti_round){.ranks = ranks, .body_bytes = (uint32_t)body_bytes};
    round->records = calloc(ranks, sizeof *round->records);
    round->table = calloc(ranks * body_bytes + 1, 1);
    if (round->records == NULL || round->table == NULL) {
        tutti_round_clear(round);
        return TUTTI_FAIL_MEMORY(error);
    }
    return TUTTI_OK;
}

static uint32_t first_present(const struct tutti_round *round)
{
    uint32_t rank = 0;
    while (round->records[rank].ranks == 0) {
        rank++;
    }
    return rank;
}

tutti_status tutti_round_add(struct tutti_round *round, const unsigned char *payload, size_t length,
                             uint32_t *rank, struct tutti_error *error)
{
    struct tutti_record record = {0};
    size_t body_bytes = length - sizeof record;
    if (length >= sizeof record) {
        memcpy(&record, payload, sizeof record);
    }
    if (record.rank >= record.ranks || record.ranks > TUTTI_MAX_RANKS ||
        body_bytes > TUTTI_RECORD_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "a peer sent a malformed record");
    }
    record.process.host[sizeof record.process.host - 1] = '\0';
    if (round->records == NULL) {
        TUTTI_TRY(begin(round, record.ranks, body_bytes, error));
    }
    if (record.ranks != round->ranks) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "rank %u counts %u ranks, but rank %u counts %u", record.rank,
                          record.ranks, first_present(round), round->ranks);
    }
    if (body_bytes != round->body_bytes) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "ranks %u and %u are in different calls",
                          record.rank, first_present(round));
    }
    const struct tutti_record *taken = &round->records[record.rank];
    if (taken->ranks != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "pid %d on %s wants to be rank %u, which pid %d on %s has already taken",
                          record.process.pid, record.process.host, record.rank, taken->process.pid,
                          taken->process.host);
    }
    round->records[record.rank] = record;
    memcpy(round->table + record.rank * body_bytes, payload + sizeof record, body_bytes);
    round->present++;
    *rank = record.rank;
    return TUTTI_OK;
}

size_t tutti_round_copy(const struct tutti_round *round, uint32_t rank, unsigned char *payload)
{
    const struct tutti_record *record = &round->records[rank];
    memcpy(payload, record, sizeof *record);
    memcpy(payload + sizeof *record, round->table + rank * round->body_bytes, round->body_bytes);
    return record->ranks != 0 ? sizeof *record + round->body_bytes : 0;
}

void tutti_record_take(struct tutti_record *record, const struct tutti_reader *frame)
{
    if (frame->header.length == sizeof *record) {
        memcpy(record, frame->payload, sizeof *record);
    }
}

tutti_status tutti_record_explain_loss(const struct tutti_record *record, const char *unknown_peer,
                                       struct tutti_error *error)
{
    const char *reason =
        tutti_means_unreachable(errno) ? TUTTI_UNREACHABLE_TEXT : "exited or was killed";
    return record->ranks == 0
               ? TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "%s %s", unknown_peer, reason)
               : TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s", (int)record->rank,
                            record->process.pid, record->process.host, reason);
}

void tutti_round_missing(const struct tutti_round *round, char *text, size_t capacity)
{
    struct tutti_ranks missing = {0};
    for (uint32_t rank = 0; rank < round->ranks; rank++) {
        if (round->records[rank].ranks == 0) {
            tutti_ranks_add(&missing, (int)rank);
        }
    }
    tutti_ranks_describe(&missing, text, capacity);
}

void tutti_round_clear(struct tutti_round *round)
{
    free(round->records);
    free(round->table);
    *round = (struct tutti_round){0};
}
