/* Causes the faults that docs/troubleshooting.md describes, and looks each message up there. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/command.h"
#include "tests/support/faults.h"

enum fault {
    OTHER_CALL,
    OTHER_SIZE,
    KILLED,
    DESTROYED,
    ABORTED,
    REVOKED,
    BAD_ARGUMENT,
    LATE,
    BOTH_RECEIVE,
    ABSENT_IN_INIT,
    OTHER_RANK_COUNT,
    OTHER_RELEASE,
};

static tutti_status receive(const struct rank *rank)
{
    return tutti_receive(rank->comm, &(int32_t){0}, 1, TUTTI_INT32, 1 - rank->number, NULL);
}

/* What rank 1 does while rank 0 makes its call. For the faults that are not here, it does nothing.
 */
static void misbehave(struct rank *rank, enum fault fault)
{
    char bytes[8] = "";
    if (fault == OTHER_CALL) {
        tutti_broadcast(rank->comm, bytes, bytes, 1, TUTTI_INT8, 0, NULL);
    } else if (fault == OTHER_SIZE) {
        tutti_send(rank->comm, bytes, sizeof bytes, TUTTI_INT8, 0, NULL);
    } else if (fault == KILLED) {
        rank_die(rank);
    } else if (fault == DESTROYED) {
        CHECK_OK(tutti_comm_destroy(rank->comm));
        rank->comm = NULL;
    } else if (fault == ABORTED) {
        rank_give_up(rank);
    } else if (fault == BOTH_RECEIVE) {
        receive(rank);
    }
}

static tutti_status make_failing_call(const struct rank *rank, enum fault fault)
{
    if (fault == REVOKED) {
        CHECK_OK(tutti_comm_revoke(rank->comm));
    }
    if (fault == BAD_ARGUMENT) {
        return tutti_signal(rank->comm, 9, 0, NULL);
    }
    return fault == OTHER_SIZE || fault == BOTH_RECEIVE ? receive(rank)
                                                        : tutti_barrier(rank->comm, NULL);
}

static void call_body(struct rank *rank)
{
    enum fault fault = *(const enum fault *)rank->argument;
    rank->comm = rank_create_comm(rank, NULL);
    rank_barrier(rank);
    if (rank->number == 1) {
        misbehave(rank, fault);
    } else {
        CHECK(make_failing_call(rank, fault) != TUTTI_OK);
    }
    if (fault != KILLED) {
        rank_barrier(rank);
    }
    rank_give_up(rank);
}

static void init_body(struct rank *rank)
{
    enum fault fault = *(const enum fault *)rank->argument;
    tutti_id id = rank_share_id(rank);
    int ranks = fault == OTHER_RANK_COUNT ? 2 + rank->number : 2;
    if (fault == OTHER_RELEASE) {
        id.bytes[4]++; /* the wire version */
    }
    if (rank->number == 0 || fault != ABSENT_IN_INIT) {
        CHECK(tutti_comm_create(&rank->comm, &id, rank->number, ranks, NULL) != TUTTI_OK);
    }
    rank_barrier(rank);
}

/* Whether the log has one of the phrases in the first cell of a row. In a phrase, "..." stands for
 * any text. */
static bool log_matches_row(const char *row)
{
    char cell[256];
    char pattern[256];
    assert_int_equal(sscanf(row, "| %255[^|]", cell), 1);
    for (char *rest = cell; strsep(&rest, "`") != NULL && rest != NULL;) {
        snprintf(pattern, sizeof pattern, "*%s*", strsep(&rest, "`"));
        for (char *dots = pattern; (dots = strstr(dots, "...")) != NULL;) {
            memset(dots, '*', 3);
        }
        if (fnmatch(pattern, job_log(), 0) == 0) {
            return true;
        }
    }
    return false;
}

TEST(a_faults_message_leads_to_the_row_that_explains_it)
{
    static const struct {
        enum fault fault;
        const char *warning;
        const char *explanation; /* a part of the right row */
    } cases[] = {
        {OTHER_CALL, "called barrier(", "or made another call"},
        {OTHER_SIZE, "receives 4 bytes", "A receive has another size than its send"},
        {KILLED, "rank 1 (pid", "That process ended"},
        {DESTROYED, "rank 1 (pid", "That rank left"},
        {ABORTED, "rank 1 (pid", "That rank left"},
        {REVOKED, "was revoked", "This rank has revoked"},
        {BAD_ARGUMENT, "peer is 9", "A bad argument or setting"},
        {LATE, "for rank 1", "That rank is busy elsewhere"},
        {LATE, "for rank 1", "A rank was late for longer"},
        {BOTH_RECEIVE, "has waited 1 s", "as when both receive first"},
        {ABSENT_IN_INIT, "(TUTTI_INIT_TIMEOUT)", "did not call init"},
        {OTHER_RANK_COUNT, "counts 3", "different numbers of ranks"},
        {OTHER_RELEASE, "wire version", "different releases"},
    };
    for (size_t index = 0; index < TUTTI_COUNT(cases); index++) {
        enum fault fault = cases[index].fault;
        bool times_out = fault == LATE || fault == BOTH_RECEIVE;
        job_run((struct job){
            .ranks = 2,
            .body = fault >= ABSENT_IN_INIT ? init_body : call_body,
            .argument = &fault,
            .settings = {times_out ? "TUTTI_TIMEOUT=1" : "TUTTI_TIMEOUT=0",
                         fault == ABSENT_IN_INIT ? "TUTTI_INIT_TIMEOUT=1" : NULL},
            .bare = true,
            .doomed = fault == KILLED ? 1 << 1 : 0,
            .warning = cases[index].warning,
        });
        assert_int_equal(
            command_run("grep -F '%s' docs/troubleshooting.md", cases[index].explanation), 0);
        assert_int_equal(command_count("\n"), 1);
        if (!log_matches_row(command_output())) {
            fail_msg("the row\n%shas no phrase of\n%s", command_output(), job_log());
        }
    }
}

TEST_MAIN(cmocka_unit_test(a_faults_message_leads_to_the_row_that_explains_it))
