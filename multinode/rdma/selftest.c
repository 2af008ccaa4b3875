#include "multinode/rdma/selftest.h"

#include <stdlib.h>

#include "multinode/rdma/queue_pair.h"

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

struct test {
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

static tutti_status prepare(struct test *test, struct tutti_error *error)
{
    test->words = tutti_allocate_pages(2 * sizeof *test->words);
    if (test->words == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    test->words[1][WORDS - 1] = word_from(test->rank);
    TUTTI_TRY(tutti_nic_register(test->port, test->words, 2 * sizeof *test->words, -1,
                                 &test->region, error));
    test->mine.address = (uintptr_t)test->words;
    test->mine.key = test->region->rkey;
    for (int way = 0; way < 2; way++) {
        TUTTI_TRY(tutti_queue_pair_create(&test->pairs[way], test->port, NULL, 1, error));
        test->mine.pairs[way] = test->pairs[way].address;
    }
    return TUTTI_OK;
}

static tutti_status connect_pairs(struct test *test, struct tutti_error *error)
{
    for (int way = 0; way < 2; way++) {
        TUTTI_TRY(tutti_queue_pair_connect(&test->pairs[way], test->port,
                                           test->all[test->peers[way]].pairs[1 - way],
                                           TUTTI_RETRY_BRIEFLY, error));
    }
    return TUTTI_OK;
}

static tutti_status write_word(struct test *test, struct tutti_error *error)
{
    const struct report *peer = &test->all[test->peers[1]];
    struct ibv_sge source = {(uintptr_t)test->words[1], sizeof *test->words, test->region->lkey};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .wr.rdma = {peer->address, peer->key}};
    if (tutti_queue_pair_run(&test->pairs[1], &request, WRITE_SECONDS, error) != TUTTI_OK) {
        return tutti_error_explain(error, "a test write to rank %d", test->peers[1]);
    }
    return TUTTI_OK;
}

static tutti_status read_word(struct test *test, struct tutti_error *error)
{
    return __atomic_load_n(&test->words[0][WORDS - 1], __ATOMIC_ACQUIRE) ==
                   word_from(test->peers[0])
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "a test write from rank %d did not arrive",
                            test->peers[0]);
}

static tutti_status run(struct test *test, struct tutti_rendezvous *rendezvous,
                        struct tutti_error *fallback, struct tutti_error *error)
{
    tutti_status (*const steps[])(struct test *, struct tutti_error *) = {prepare, connect_pairs,
                                                                          write_word, read_word};
    fallback->status = TUTTI_OK;
    for (size_t step = 0; step < TUTTI_COUNT(steps) && fallback->status == TUTTI_OK; step++) {
        test->mine.has_failed = steps[step](test, fallback) != TUTTI_OK;
        TUTTI_TRY(tutti_rendezvous_all_gather(rendezvous, &test->mine, test->all, sizeof test->mine,
                                              error));
        for (int rank = rendezvous->ranks - 1; rank >= 0 && !test->mine.has_failed; rank--) {
            if (test->all[rank].has_failed) {
                tutti_error_set(fallback, TUTTI_ERROR_REMOTE, "it failed on rank %d", rank);
            }
        }
    }
    return TUTTI_OK;
}

/* Among nodes of one size a rank's peers have its own place, as the peers of most calls do. */
tutti_status tutti_rdma_selftest(const struct tutti_nic_port *port,
                                 const struct tutti_node_map *map,
                                 struct tutti_rendezvous *rendezvous, struct tutti_error *fallback,
                                 struct tutti_error *error)
{
    struct tutti_location location = map->locations[rendezvous->rank];
    int place = map->firsts[location.node] + location.index + map->ranks;
    struct test test = {port,
                        rendezvous->rank,
                        {map->members[(place - map->largest) % map->ranks],
                         map->members[(place + map->largest) % map->ranks]},
                        .all = calloc((size_t)map->ranks, sizeof(struct report))};
    tutti_status status =
        test.all != NULL ? run(&test, rendezvous, fallback, error) : TUTTI_FAIL_MEMORY(error);
    tutti_queue_pair_destroy(&test.pairs[0]);
    tutti_queue_pair_destroy(&test.pairs[1]);
    tutti_nic_deregister(test.region);
    free(test.words);
    free(test.all);
    return status;
}
