/* New ranks join a communicator, on its node or on others. */
#include "tests/nccl/calls.h"
#include "tests/support/memory.h"

enum {
    COUNT = 100000
};

/* Collective over the job: gives every rank the id of `maker`. */
static tutti_id spread_id(const struct rank *rank, int maker, tutti_id id)
{
    for (size_t at = 0; at < sizeof id.bytes; at++) {
        id.bytes[at] = (char)rank_highest(rank, rank->number == maker ? id.bytes[at] : INT64_MIN);
    }
    return id;
}

/* Those with no `comm` join as `number`, unless that is -1. `maker` is a rank of the job. */
static tutti_comm *grow(const struct rank *rank, tutti_comm *comm, int ranks, int maker, int number)
{
    tutti_comm *child = NULL;
    tutti_id id = {{0}};
    CHECK_OK(rank->number == maker ? ncclCommGetUniqueId(comm, &id) : TUTTI_OK);
    id = spread_id(rank, maker, id);
    if (comm != NULL) {
        number = (int)comm_property(comm, TUTTI_RANK);
        CHECK_OK(ncclCommGrow(comm, ranks, rank->number == maker ? &id : NULL, -1, &child, NULL));
        check_sum(rank, comm, COUNT);
        CHECK_OK(ncclCommDestroy(comm));
    } else if (number >= 0) {
        CHECK_OK(ncclCommGrow(NULL, ranks, &id, number, &child, NULL));
    }
    if (child != NULL) {
        CHECK(comm_property(child, TUTTI_RANK) == number &&
              comm_property(child, TUTTI_RANKS) == ranks);
        check_sum(rank, child, COUNT);
    }
    return child;
}

/* From one rank to two and then to four. Rank 1 is then left out, and comes back as the last. */
static void growing_body(struct rank *rank)
{
    int me = rank->number;
    tutti_id id = rank_share_id(rank);
    tutti_comm *comm = NULL;
    tutti_comm *shrunk = NULL;
    CHECK_OK(me == 0 ? tutti_comm_create(&comm, &id, 0, 1, NULL) : TUTTI_OK);
    comm = grow(rank, comm, 2, 0, me == 1 ? 1 : -1);
    comm = grow(rank, comm, 4, 1, me);
    CHECK_OK(me != 1 ? tutti_comm_shrink(comm, &(int){1}, 1, NULL, &shrunk) : TUTTI_OK);
    rank_barrier(rank);
    CHECK_OK(ncclCommDestroy(comm));
    CHECK_OK(ncclCommDestroy(grow(rank, shrunk, 4, 2, 3)));
}

TEST(on_one_node)
{
    job_run((struct job){.ranks = 4, .body = growing_body, .bare = true});
    job_run((struct job){
        .ranks = 4, .body = growing_body, .bare = true, .threads = test_backend() == ON_HOST});
}

TEST(across_nodes)
{
    const char *const layouts[] = {"aabb", "abab", "abcd", "aaab"};
    for (size_t index = 0; index < TUTTI_COUNT(layouts); index++) {
        job_run((struct job){.nodes = layouts[index], .body = growing_body, .bare = true});
    }
}

static void misuse_body(struct rank *rank)
{
    tutti_comm *child = NULL;
    tutti_id id;
    CHECK_STATUS(ncclCommGrow(rank->comm, 2, NULL, -1, &child, NULL), TUTTI_ERROR_ARGUMENT,
                 "nranks is 2, expected 3 to");
    CHECK_STATUS(ncclCommGrow(rank->comm, 3, NULL, 0, &child, NULL), TUTTI_ERROR_ARGUMENT,
                 "rank is 0, expected -1");
    CHECK_STATUS(ncclCommGrow(NULL, 3, NULL, 2, &child, NULL), TUTTI_ERROR_ARGUMENT, "id is NULL");
    CHECK_STATUS(ncclCommGrow(rank->comm, 3, NULL, -1, &child, NULL), TUTTI_ERROR_USAGE,
                 "0 ranks have made an id");
    CHECK_OK(ncclCommGetUniqueId(rank->comm, &id));
    CHECK_STATUS(ncclCommGrow(rank->comm, 3, &id, -1, &child, NULL), TUTTI_ERROR_USAGE,
                 "2 ranks have made an id");
    CHECK(child == NULL);
    check_sum(rank, rank->comm, COUNT);
}

TEST(misuse_is_named_and_leaves_the_parent_usable)
{
    job_run((struct job){.ranks = 2, .body = misuse_body, .warning = "made an id"});
}

static void death_body(struct rank *rank)
{
    const char *name = rank_name(rank, 1);
    tutti_comm *child;
    tutti_id id;
    if (rank->number == 1) {
        rank_die(rank);
    }
    CHECK_OK(ncclCommGetUniqueId(rank->comm, &id));
    CHECK_STATUS(ncclCommGrow(rank->comm, 3, &id, -1, &child, NULL), TUTTI_ERROR_REMOTE, name);
    rank_give_up(rank);
}

TEST(a_rank_that_dies_before_the_grow_is_named)
{
    SKIP_UNDER_MPS();
    job_run((struct job){.ranks = 2, .body = death_body, .doomed = 2, .warning = "rank 1"});
    job_run((struct job){.nodes = "ab", .body = death_body, .doomed = 2, .warning = "rank 1"});
}

/* PyTorch polls the parent of a non-blocking shrink, and gives the child up on an error. */
static void broken_parent_body(struct rank *rank)
{
    const int abort_work = 1;
    tutti_id id = rank_share_id(rank);
    tutti_comm *parent;
    tutti_comm *child;
    CHECK(tutti_comm_create(&parent, &id, rank->number, 3, NULL) == TUTTI_IN_PROGRESS);
    CHECK_OK(comm_await(parent));
    rank_barrier(rank);
    if (rank->number == 2) {
        CHECK_OK(ncclCommAbort(parent));
        return;
    }
    CHECK(tutti_comm_split(parent, 0, 0, NULL, &child) == TUTTI_IN_PROGRESS);
    CHECK(comm_await(parent) == TUTTI_ERROR_REMOTE);
    CHECK_OK(ncclCommAbort(child));
    CHECK(ncclCommShrink(parent, &(int){2}, 1, &child, NULL, abort_work) == TUTTI_IN_PROGRESS);
    CHECK_OK(comm_await(parent));
    CHECK_OK(comm_await(child));
    CHECK_OK(ncclCommAbort(parent));
    check_sum(rank, child, COUNT);
    CHECK_OK(ncclCommDestroy(child));
}

TEST(the_parent_of_a_shrink_no_longer_reports_the_failure_that_led_to_it)
{
    job_run((struct job){.ranks = 3,
                         .body = broken_parent_body,
                         .bare = true,
                         .settings = {"NCCL_COMM_BLOCKING=0"},
                         .warning = "rank 2"});
}

TEST_MAIN(cmocka_unit_test(the_parent_of_a_shrink_no_longer_reports_the_failure_that_led_to_it),
          cmocka_unit_test(on_one_node), cmocka_unit_test(across_nodes),
          cmocka_unit_test(misuse_is_named_and_leaves_the_parent_usable),
          cmocka_unit_test(a_rank_that_dies_before_the_grow_is_named))
