/* The ranks form rings, and each writes to the next. All vote after each step. */
#include "multinode/rdma/selftest.h"

#include <stdlib.h>

#include "multinode/rdma/queue_pair.h"

#define WRITE_SECONDS 3.0

enum {
    WORDS = 1024 /* several full packets, which a switch with a lower MTU than the ports' drops */
};

/* What a rank tells the others so that they can connect and write to it. */
struct report {
    struct tutti_queue_pair_address pairs[2]; /* incoming, and outgoing */
    uint64_t address;
    uint64_t key;
};

struct test {
    const struct tutti_nic_port *port;
    int rank;
    int peers[2]; /* who writes to this rank, and whom it writes to */
    struct tutti_queue_pair pairs[2];
    uint64_t (*words)[WORDS]; /* to be written to, and to write from */
    struct ibv_mr *region;
    struct report mine;
    void *all; /* each rank's report */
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
    TUTTI_TRY(
        tutti_nic_register(test->port, test->words, 2 * sizeof *test->words, &test->region, error));
    test->mine.address = (uintptr_t)test->words;
    test->mine.key = test->region->rkey;
    for (int side = 0; side < 2; side++) {
        TUTTI_TRY(tutti_queue_pair_create(&test->pairs[side], test->port, NULL, 1, error));
        test->mine.pairs[side] = test->pairs[side].address;
    }
    return TUTTI_OK;
}

static tutti_status connect_pairs(struct test *test, struct tutti_error *error)
{
    const struct report *all = test->all;
    for (int side = 0; side < 2; side++) {
        TUTTI_TRY(tutti_queue_pair_connect(&test->pairs[side], test->port,
                                           all[test->peers[side]].pairs[1 - side],
                                           TUTTI_RETRY_BRIEFLY, error));
    }
    return TUTTI_OK;
}

static tutti_status write_word(struct test *test, struct tutti_error *error)
{
    const struct report *peer = (const struct report *)test->all + test->peers[1];
    struct ibv_sge source = {(uintptr_t)test->words[1], sizeof *test->words, test->region->lkey};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .wr.rdma = {peer->address, (uint32_t)peer->key}};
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

static tutti_status run(struct test *test, struct tutti_exchange exchange,
                        struct tutti_error *fallback, struct tutti_error *error)
{
    tutti_status (*const steps[])(struct test *, struct tutti_error *) = {prepare, connect_pairs,
                                                                          write_word, read_word};
    for (size_t step = 0; step < TUTTI_COUNT(steps); step++) {
        fallback->status = steps[step](test, fallback);
        struct tutti_error first = *fallback;
        TUTTI_TRY(tutti_exchange_vote(exchange, &first, error));
        if (first.status != TUTTI_OK) {
            if (fallback->status == TUTTI_OK) {
                tutti_error_set(fallback, TUTTI_ERROR_REMOTE, "it failed on %s", first.text);
            }
            break;
        }
        if (steps[step] == prepare) {
            TUTTI_TRY(tutti_exchange_all_gather(exchange, &test->mine, sizeof test->mine,
                                                &test->all, error));
        }
    }
    return TUTTI_OK;
}

/* Among nodes of one size a rank's peers have its own local index, as the peers of most calls
 * do. */
tutti_status tutti_rdma_selftest(const struct tutti_nic_port *port,
                                 const struct tutti_node_map *map,
                                 struct tutti_rendezvous *rendezvous, struct tutti_error *fallback,
                                 struct tutti_error *error)
{
    struct tutti_location location = map->locations[rendezvous->rank];
    int position = map->firsts[location.node] + location.index + map->ranks;
    struct test test = {.port = port, .rank = rendezvous->rank};
    test.peers[0] = map->members[(position - map->largest) % map->ranks];
    test.peers[1] = map->members[(position + map->largest) % map->ranks];
    tutti_status status = run(&test, tutti_rendezvous_exchange(rendezvous), fallback, error);
    tutti_queue_pair_destroy(&test.pairs[0]);
    tutti_queue_pair_destroy(&test.pairs[1]);
    tutti_nic_deregister(test.region);
    free(test.words);
    free(test.all);
    return status;
}
