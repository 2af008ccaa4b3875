#include "multinode/bridge/trial.h"

#include <stdlib.h>

#include "multinode/bridge/queue_pair.h"

#define WRITE_SECONDS 3.0

enum {
    WORDS = 1024 /* several full packets, which a switch with a lower MTU than the ports' drops */
};

/* What each rank tells the others after each step. */
struct report {
    struct tutti_queue_pair_address pairs[2]; /* to be written through, and to write through */
    uint64_t address;
    uint32_t key;
    uint32_t has_failed;
};

struct trial {
    const struct tutti_nic_port *port;
    int rank;
    int peers[2]; /* who writes to this rank, and whom it writes to */
    struct tutti_queue_pair pairs[2];
    uint64_t (*words)[WORDS]; /* the same two ways */
    struct ibv_mr *region;
    struct report mine;
    struct report *all;
};

static uint64_t word_from(int rank)
{
    return 0x7475747469000000 + (uint64_t)rank;
}

static tutti_status prepare(struct trial *trial, struct tutti_error *error)
{
    trial->words = tutti_allocate_pages(2 * sizeof *trial->words);
    if (trial->words == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    trial->words[1][WORDS - 1] = word_from(trial->rank);
    TUTTI_TRY(tutti_nic_register(trial->port, trial->words, 2 * sizeof *trial->words, -1,
                                 &trial->region, error));
    trial->mine.address = (uintptr_t)trial->words;
    trial->mine.key = trial->region->rkey;
    for (int way = 0; way < 2; way++) {
        TUTTI_TRY(tutti_queue_pair_create(&trial->pairs[way], trial->port, NULL, 1, error));
        trial->mine.pairs[way] = trial->pairs[way].address;
    }
    return TUTTI_OK;
}

static tutti_status connect_pairs(struct trial *trial, struct tutti_error *error)
{
    for (int way = 0; way < 2; way++) {
        TUTTI_TRY(tutti_queue_pair_connect(&trial->pairs[way], trial->port,
                                           trial->all[trial->peers[way]].pairs[1 - way],
                                           TUTTI_HASTY, error));
    }
    return TUTTI_OK;
}

static tutti_status write_word(struct trial *trial, struct tutti_error *error)
{
    const struct report *peer = &trial->all[trial->peers[1]];
    struct ibv_sge source = {(uintptr_t)trial->words[1], sizeof *trial->words, trial->region->lkey};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .wr.rdma = {peer->address, peer->key}};
    if (tutti_queue_pair_run(&trial->pairs[1], &request, WRITE_SECONDS, error) != TUTTI_OK) {
        return tutti_error_explain(error, "a test write to rank %d", trial->peers[1]);
    }
    return TUTTI_OK;
}

static tutti_status read_word(struct trial *trial, struct tutti_error *error)
{
    return __atomic_load_n(&trial->words[0][WORDS - 1], __ATOMIC_ACQUIRE) ==
                   word_from(trial->peers[0])
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "a test write from rank %d did not arrive",
                            trial->peers[0]);
}

static tutti_status run(struct trial *trial, struct tutti_meeting *meeting,
                        struct tutti_error *objection, struct tutti_error *error)
{
    tutti_status (*const steps[])(struct trial *, struct tutti_error *) = {prepare, connect_pairs,
                                                                           write_word, read_word};
    objection->status = TUTTI_OK;
    for (size_t step = 0; step < TUTTI_COUNT(steps) && objection->status == TUTTI_OK; step++) {
        trial->mine.has_failed = steps[step](trial, objection) != TUTTI_OK;
        TUTTI_TRY(
            tutti_meeting_share(meeting, &trial->mine, trial->all, sizeof trial->mine, error));
        for (int rank = meeting->ranks - 1; rank >= 0 && !trial->mine.has_failed; rank--) {
            if (trial->all[rank].has_failed) {
                tutti_error_set(objection, TUTTI_ERROR_REMOTE, "it failed on rank %d", rank);
            }
        }
    }
    return TUTTI_OK;
}

/* Among nodes of one size a rank's peers have its own place, as the peers of most calls do. */
tutti_status tutti_rdma_trial(const struct tutti_nic_port *port, const struct tutti_atlas *atlas,
                              struct tutti_meeting *meeting, struct tutti_error *objection,
                              struct tutti_error *error)
{
    struct tutti_seat seat = atlas->seats[meeting->rank];
    int place = atlas->firsts[seat.node] + seat.index + atlas->ranks;
    struct trial trial = {port,
                          meeting->rank,
                          {atlas->members[(place - atlas->largest) % atlas->ranks],
                           atlas->members[(place + atlas->largest) % atlas->ranks]},
                          .all = calloc((size_t)atlas->ranks, sizeof(struct report))};
    tutti_status status =
        trial.all != NULL ? run(&trial, meeting, objection, error) : TUTTI_FAIL_MEMORY(error);
    tutti_queue_pair_destroy(&trial.pairs[0]);
    tutti_queue_pair_destroy(&trial.pairs[1]);
    tutti_nic_deregister(trial.region);
    free(trial.words);
    free(trial.all);
    return status;
}
