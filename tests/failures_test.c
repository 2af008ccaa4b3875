/* Calls that cannot finish: each ends, says why, and poisons its output. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/calls.h"

enum {
    SMALL = 16,
    LARGE = 400000
};

static void give_up(struct rank *rank, void *buffer)
{
    CHECK_OK(tutti_comm_abort(rank->comm));
    rank->comm = NULL;
    buffer_free(rank, buffer);
}

static void mismatch_body(struct rank *rank)
{
    const struct {
        struct call usual;
        struct call odd;
        const char *text;
    } cases[] = {
        {{ALL_REDUCE, TUTTI_INT32, .count = SMALL},
         {ALL_REDUCE, TUTTI_INT32, .count = SMALL + 1},
         "count 17"},
        {{ALL_REDUCE, TUTTI_INT32, .count = SMALL},
         {ALL_REDUCE, TUTTI_INT32, .count = LARGE},
         "count 400000"},
        {{ALL_REDUCE, TUTTI_INT32, .count = LARGE},
         {ALL_REDUCE, TUTTI_FLOAT32, .count = LARGE},
         "float32"},
        {{ALL_REDUCE, TUTTI_INT32, .count = SMALL},
         {ALL_REDUCE, TUTTI_INT32, TUTTI_MAX, .count = SMALL},
         "max"},
        {{ALL_REDUCE, TUTTI_INT32, .count = LARGE},
         {ALL_GATHER, TUTTI_INT32, .count = LARGE},
         "all_gather"},
        {{BROADCAST, TUTTI_INT32, .count = SMALL},
         {BROADCAST, TUTTI_INT32, .count = SMALL, .root = 2},
         "root 2"},
    };
    int32_t *input = ramp_allocate(rank, LARGE, 0, 1);
    int32_t *output = buffer_allocate(rank, 3 * LARGE * sizeof *output);
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        const struct call *call = rank->number == 2 ? &cases[index].odd : &cases[index].usual;
        tutti_comm *comm = rank_create_comm(rank, NULL);
        check_sum_in(rank, comm, output, LARGE);
        tutti_status issued = call_issue(comm, call, input, output, call->op, rank->stream);
        CHECK_STATUS(outcome_of(rank, comm, issued), TUTTI_ERROR_USAGE, cases[index].text);
        CHECK_STATUS(tutti_barrier(comm, rank->stream), TUTTI_ERROR_USAGE,
                     "disagree on collective 2");
        CHECK(buffer_holds_byte(rank, output, 0xff, call->count * sizeof *output));
        CHECK(ramp_matches(rank, input, LARGE, 0, 1));
        rank_barrier(rank);
        CHECK_OK(tutti_comm_abort(comm));
    }
    buffer_free(rank, input);
    buffer_free(rank, output);
}

/* Rank 2 leaves in the way that the argument gives. The others gather in place without it. */
static void absent_body(struct rank *rank)
{
    const int excluded = 2;
    int32_t *buffer = ramp_allocate(rank, 3 * LARGE, 0, 1);
    int32_t *own = buffer + rank->number * LARGE;
    tutti_comm *child;
    rank_barrier(rank);
    if (rank->number == excluded && rank->argument == NULL) {
        give_up(rank, buffer);
        return;
    }
    if (rank->number == excluded) {
        if (fork() == 0) { /* a child that outlives it must not hide its death */
            sleep(3);
            _exit(0);
        }
        raise(SIGKILL);
    }
    tutti_status issued =
        tutti_all_gather(rank->comm, own, buffer, LARGE, TUTTI_INT32, rank->stream);
    CHECK_STATUS(outcome_of(rank, rank->comm, issued), TUTTI_ERROR_REMOTE,
                 "all_gather(1600000 bytes)");
    CHECK(ramp_matches(rank, own, LARGE, rank->number * LARGE, 1));
    CHECK(
        buffer_holds_byte(rank, buffer + (1 - rank->number) * LARGE, 0xff, LARGE * sizeof *buffer));
    CHECK(buffer_holds_byte(rank, buffer + 2 * LARGE, 0xff, LARGE * sizeof *buffer));
    CHECK_OK(tutti_comm_shrink(rank->comm, &excluded, 1, NULL, &child));
    check_sum(rank, child, LARGE);
    CHECK_OK(tutti_comm_destroy(child));
    give_up(rank, buffer);
}

struct rescue {
    tutti_comm *comm;
    tutti_window *window;
    bool revokes;
};

/* As PyTorch's watchdog does it: from another thread, in a group, after deregistering. */
static void *rescue_later(void *argument)
{
    const struct rescue *rescue = argument;
    tutti_sleep(0.3);
    CHECK_OK(tutti_comm_status(rescue->comm));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_window_deregister(rescue->comm, rescue->window));
    CHECK_OK(rescue->revokes ? tutti_comm_revoke(rescue->comm) : tutti_comm_abort(rescue->comm));
    CHECK_OK(tutti_group_end());
    return NULL;
}

/* Rank 0 starts a call alone. Rank 1 is alive and does nothing. */
static void rescue_body(struct rank *rank)
{
    int32_t *buffer;
    CHECK_OK(tutti_memory_allocate((void **)&buffer, LARGE * sizeof *buffer));
    for (int round = 0; round < 4; round++) {
        struct rescue rescue = {rank_create_comm(rank, NULL), NULL, round == 3};
        size_t count = round == 0 ? SMALL : LARGE;
        pthread_t thread;
        if (round >= 2) {
            CHECK_OK(
                tutti_window_register(rescue.comm, buffer, LARGE * sizeof *buffer, &rescue.window));
        }
        ramp_write(rank, buffer, count, 0, 1);
        if (rank->number == 0) {
            CHECK(pthread_create(&thread, NULL, rescue_later, &rescue) == 0);
            tutti_status issued = tutti_all_reduce(rescue.comm, buffer, buffer, count, TUTTI_INT32,
                                                   TUTTI_SUM, rank->stream);
            CHECK(issued == (rank->device >= 0 ? TUTTI_OK : TUTTI_ERROR_USAGE));
            CHECK(buffer_holds_byte(rank, buffer, 0xff, count * sizeof *buffer));
            pthread_join(thread, NULL);
        }
        rank_barrier(rank);
        if (rescue.revokes) {
            tutti_comm *child;
            CHECK_OK(tutti_comm_revoke(rescue.comm));
            CHECK_OK(tutti_comm_status(rescue.comm));
            CHECK_STATUS(tutti_barrier(rescue.comm, rank->stream), TUTTI_ERROR_USAGE, "revoked");
            CHECK_OK(tutti_comm_split(rescue.comm, 0, 0, NULL, &child));
            check_sum_in(rank, child, buffer, LARGE);
            CHECK_OK(tutti_comm_destroy(child));
        }
        CHECK_OK(rank->number == 1 || rescue.revokes ? tutti_comm_destroy(rescue.comm) : TUTTI_OK);
    }
    CHECK_OK(tutti_memory_free(buffer));
}

static void late_body(struct rank *rank)
{
    int32_t *buffer = buffer_allocate(rank, LARGE * sizeof *buffer);
    for (int late = 0; late < 2; late++) {
        tutti_sleep(rank->number == late ? 0.5 : 0);
        check_sum_in(rank, rank->comm, buffer, late == 0 ? SMALL : LARGE);
    }
    buffer_free(rank, buffer);
}

TEST(ranks_that_disagree_all_get_an_error)
{
    job_run((struct job){3, mismatch_body, .bare = true, .warning = "but rank 2 called"});
}

TEST(a_rank_that_aborted_is_named_and_the_others_go_on)
{
    job_run((struct job){3, absent_body, .warning = "aborted its communicator"});
}

TEST(a_killed_rank_is_named_and_the_others_go_on)
{
    SKIP_UNLESS(getenv("CUDA_MPS_PIPE_DIRECTORY") == NULL, "killing a client can break MPS");
    job_run((struct job){3, absent_body, "killed", .doomed = 1U << 2,
                         .warning = "exited or was killed"});
}

TEST(abort_and_revoke_end_a_waiting_call_from_another_thread)
{
    job_run((struct job){2, rescue_body, .bare = true, .warning = "revoked"});
}

TEST(a_late_rank_is_no_error)
{
    job_run((struct job){3, .body = late_body});
}

TEST_MAIN(cmocka_unit_test(ranks_that_disagree_all_get_an_error),
          cmocka_unit_test(a_rank_that_aborted_is_named_and_the_others_go_on),
          cmocka_unit_test(a_killed_rank_is_named_and_the_others_go_on),
          cmocka_unit_test(abort_and_revoke_end_a_waiting_call_from_another_thread),
          cmocka_unit_test(a_late_rank_is_no_error))
