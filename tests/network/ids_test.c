/* The life of a unique id: a second use, and what its maker keeps. Rank 0 makes the ids. */
#include <signal.h>
#include <unistd.h>

#include "tests/support/faults.h"

#define PROMPT_INIT "TUTTI_INIT_TIMEOUT=10"

/* The job's ranks from `first` to `last` make a communicator, use it and destroy it. */
static void use_id(const struct rank *rank, const tutti_id *id, int first, int last)
{
    tutti_comm *comm;
    if (rank->number >= first && rank->number <= last) {
        CHECK_OK(tutti_comm_create(&comm, id, rank->number - first, last - first + 1, NULL));
        check_sum(rank, comm, 10);
        CHECK_OK(tutti_comm_destroy(comm));
    }
}

/* The argument is the first rank that takes part. Each rank is late once. */
static void reuse_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    for (int round = 0; round < 3 * rank->ranks; round++) {
        tutti_sleep(rank->number == round - 1 ? 0.1 : 0);
        use_id(rank, &id, *(const int *)rank->argument, rank->ranks - 1);
    }
    rank_barrier(rank);
}

static void changing_ranks_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    const int spans[][2] = {{0, 1}, {1, 2}, {2, 3}, {0, 3}};
    for (size_t index = 0; index < TUTTI_COUNT(spans); index++) {
        use_id(rank, &id, spans[index][0], spans[index][1]);
        rank_barrier(rank);
    }
}

static void remote_maker_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    use_id(rank, &id, 1, 3);
    if (rank->number > 0) {
        CHECK_STATUS(tutti_comm_create(&rank->comm, &id, rank->number - 1, 3, NULL),
                     TUTTI_ERROR_USAGE, "the id has already been used across nodes");
    }
    rank_barrier(rank);
    use_id(rank, &id, 1, 2);
}

static void maker_body(struct rank *rank)
{
    int descriptors = count_entries("/proc/self/fd");
    int threads = count_entries("/proc/self/task");
    for (int round = 0; round < 30; round++) {
        tutti_id id = rank_share_id(rank);
        use_id(rank, &id, 1, 1 + round % 3);
    }
    rank_barrier(rank);
    CHECK_EVENTUALLY(rank->number > 0 || (count_entries("/proc/self/fd") <= descriptors &&
                                          count_entries("/proc/self/task") <= threads));
}

static void stopped_maker_body(struct rank *rank)
{
    int descriptors = count_entries("/proc/self/fd");
    pid_t maker = (pid_t)rank_highest(rank, rank->number == 0 ? getpid() : 0);
    tutti_id id = rank_share_id(rank);
    CHECK(rank->number != 1 || kill(maker, SIGSTOP) == 0);
    use_id(rank, &id, 1, 2);
    CHECK(rank->number != 1 || kill(maker, SIGCONT) == 0);
    rank_barrier(rank);
    CHECK_EVENTUALLY(rank->number > 0 || count_entries("/proc/self/fd") <= descriptors);
}

TEST(an_id_serves_again_across_nodes)
{
    for (int first = 0; first < 2; first++) {
        job_run((struct job){.body = reuse_body,
                             .argument = &first,
                             .nodes = "aabc",
                             .settings = {PROMPT_INIT},
                             .bare = true});
    }
}

TEST(an_id_serves_other_ranks_each_time)
{
    job_run((struct job){
        .body = changing_ranks_body, .nodes = "aabb", .settings = {PROMPT_INIT}, .bare = true});
}

TEST(an_id_from_a_node_with_no_rank_is_refused_the_second_time)
{
    job_run((struct job){.body = remote_maker_body,
                         .nodes = "abbc",
                         .settings = {PROMPT_INIT},
                         .bare = true,
                         .warning = "make a new id"});
}

TEST(a_maker_keeps_nothing_of_ids_that_have_served)
{
    job_run((struct job){.body = maker_body, .nodes = "aaab", .bare = true});
    job_run((struct job){.body = maker_body, .nodes = "abbc", .bare = true});
}

TEST(one_node_does_not_wait_for_a_stopped_maker)
{
    job_run((struct job){
        .body = stopped_maker_body, .nodes = "abb", .settings = {PROMPT_INIT}, .bare = true});
}

TEST_MAIN(cmocka_unit_test(an_id_serves_again_across_nodes),
          cmocka_unit_test(an_id_serves_other_ranks_each_time),
          cmocka_unit_test(an_id_from_a_node_with_no_rank_is_refused_the_second_time),
          cmocka_unit_test(a_maker_keeps_nothing_of_ids_that_have_served),
          cmocka_unit_test(one_node_does_not_wait_for_a_stopped_maker))
