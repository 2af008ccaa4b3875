/* How ranks find each other, and what happens when they cannot. It runs on the host back end. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/sockets/unix.h"
#include "multinode/rendezvous/unique_id.h"
#include "tests/support/memory.h"

static void sum_body(struct rank *rank)
{
    rank->comm = rank_create_comm(rank, NULL);
    check_sum(rank, rank->comm, 100000);
}

/* Rank 0 can make no ring, and rank 2 cannot use the one that it makes. */
static void denied_body(struct rank *rank)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
                 rank->number == 0 ? SYS_io_uring_setup : SYS_io_uring_enter, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {TUTTI_COUNT(rules), rules};
    if (rank->number != 1) {
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    }
    sum_body(rank);
}

/* Clients with no valid hello connect to the node's hub, which this test's own rank 0 hosts, before
 * its real peer does. */
static void strangers_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    struct tutti_unique_id unique_id;
    struct sockaddr_un hub;
    uint64_t node = tutti_node_number();
    memcpy(&unique_id, &id, sizeof unique_id);
    socklen_t length = tutti_unix_address(
        tutti_identity_derive(unique_id.identity, &node, sizeof node).name, -1, &hub);
    for (int kind = 0; kind < 4 && rank->number == 1; kind++) {
        struct tutti_frame_header header = {
            .identity = {unique_id.identity.name, {unique_id.identity.token[0] + 1, 0}},
            .wire_version = 77};
        int connection = socket(AF_UNIX, SOCK_STREAM, 0);
        CHECK(connection >= 0);
        CHECK_EVENTUALLY(connect(connection, (struct sockaddr *)&hub, length) == 0);
        if (kind == 0) {
            close(connection);
        }
        CHECK(kind != 1 || send(connection, "abc", 3, 0) == 3);
        CHECK(kind != 2 || tutti_frame_send(connection, header, NULL, -1));
    }
    CHECK_OK(tutti_comm_create(&rank->comm, &id, rank->number, 2, NULL));
    check_sum(rank, rank->comm, 10);
}

static void undisturbed_body(struct rank *rank)
{
    struct epoll_event event;
    int nothing = epoll_create1(0);
    check_sum(rank, rank->comm, 10);
    CHECK_OK(tutti_comm_destroy(rank->comm));
    rank->comm = NULL;
    CHECK(epoll_wait(nothing, &event, 1, 300) == 0);
    close(nothing);
}

static void disagreement_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    CHECK_STATUS(tutti_comm_create(&rank->comm, &id, rank->number, 2 + rank->number, NULL),
                 TUTTI_ERROR_USAGE, "ranks, but rank");
}

static void absence_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    CHECK_STATUS(tutti_comm_create(&rank->comm, &id, 1, 3, NULL), TUTTI_ERROR_USAGE,
                 "already taken");
    id = rank_share_id(rank);
    CHECK_STATUS(tutti_comm_create(&rank->comm, &id, 2 * rank->number + 1, 4, NULL),
                 TUTTI_ERROR_TIMEOUT, "rank 0, 2 did not come to init within 1 s");
}

/* Rank 1 has room for more descriptors in each round, until it has enough. */
static void descriptors_body(struct rank *rank)
{
    tutti_comm *keeper = rank_create_comm(rank, NULL);
    int spare[256];
    int held = 0;
    int failures = 0;
    int named = 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}) == 0);
    while (rank->number == 1 && (spare[held] = dup(0)) >= 0) {
        held++;
    }
    for (tutti_status status = TUTTI_IN_PROGRESS; status != TUTTI_OK; failures++) {
        tutti_id id = rank_share_id(rank);
        if (held > 0) {
            close(spare[--held]);
        }
        status = tutti_comm_create(&rank->comm, &id, rank->number, 2, NULL);
        CHECK(rank_lowest(rank, status == TUTTI_OK) == (status == TUTTI_OK));
        bool is_named =
            status != TUTTI_OK && strstr(tutti_last_error(), "ulimit -n, is 256") != NULL;
        /* With too few for one connection, rank 1 cannot tell rank 0. */
        CHECK(status == TUTTI_OK || is_named ||
              (rank->number == 0 && status == TUTTI_ERROR_TIMEOUT));
        named += is_named;
    }
    while (held > 0) {
        close(spare[--held]);
    }
    CHECK(failures > 2 && named > 0);
    check_sum(rank, rank->comm, 10);
    CHECK_OK(tutti_comm_destroy(keeper));
}

static void unused_id_body(struct rank *rank)
{
    int descriptors = count_entries("/proc/self/fd");
    tutti_id id = rank_share_id(rank);
    CHECK(count_entries("/proc/self/fd") > descriptors);
    CHECK_OK(tutti_id_discard(&id));
    CHECK(count_entries("/proc/self/fd") == descriptors);
}

static void fork_body(struct rank *rank)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    check_sum(rank, rank->comm, 100000);
}

TEST(epoll_takes_over_where_io_uring_is_denied)
{
    job_run((struct job){
        .ranks = 3, .body = denied_body, .settings = {"NCCL_DEBUG=INFO"}, .bare = true});
    job_run((struct job){
        .body = denied_body, .nodes = "abc", .settings = {"NCCL_DEBUG=INFO"}, .bare = true});
    assert_non_null(strstr(job_log(), "using epoll, since io_uring is not available"));
}

TEST(the_end_of_a_ring_interrupts_no_call_of_the_program)
{
    job_run((struct job){.body = undisturbed_body, .nodes = "ab"});
}

TEST(strangers_are_dropped)
{
    job_run((struct job){.ranks = 2, .body = strangers_body, .bare = true});
}

TEST(ranks_that_count_differently)
{
    job_run(
        (struct job){.ranks = 2, .body = disagreement_body, .bare = true, .warning = "counts 3"});
}

TEST(a_rank_taken_twice_and_ranks_that_never_come)
{
    job_run((struct job){.ranks = 2,
                         .body = absence_body,
                         .settings = {"TUTTI_INIT_TIMEOUT=1"},
                         .bare = true,
                         .warning = "TUTTI_INIT_TIMEOUT"});
}

TEST(running_out_of_descriptors_names_the_limit)
{
    job_run((struct job){.ranks = 2,
                         .body = descriptors_body,
                         .settings = {"TUTTI_INIT_TIMEOUT=2"},
                         .bare = true,
                         .warning = "ulimit -n",
                         .may_warn = {"rank 1 did not come to init"}});
}

TEST(a_discarded_id_holds_nothing)
{
    job_run((struct job){.ranks = 1, .body = unused_id_body, .bare = true});
}

TEST(a_forked_child_does_no_harm)
{
    job_run((struct job){.ranks = 2, .body = fork_body});
}

TEST(thirty_two_ranks)
{
    job_run((struct job){.ranks = TUTTI_NODE_RANKS, .body = sum_body, .bare = true});
}

/* It comes last, since the test's process stays in these namespaces. */
TEST(no_network_interface_and_no_room_in_dev_shm)
{
    SKIP_UNLESS(unshare(CLONE_NEWNET | CLONE_NEWNS) == 0 ||
                    unshare(CLONE_NEWUSER | CLONE_NEWNET | CLONE_NEWNS) == 0,
                "namespaces are not allowed");
    SKIP_UNLESS(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
                    mount("none", "/dev/shm", "tmpfs", MS_RDONLY, "size=4k") == 0,
                "mounts are not allowed");
    job_run((struct job){.ranks = 3, .body = sum_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(epoll_takes_over_where_io_uring_is_denied),
          cmocka_unit_test(the_end_of_a_ring_interrupts_no_call_of_the_program),
          cmocka_unit_test(strangers_are_dropped), cmocka_unit_test(ranks_that_count_differently),
          cmocka_unit_test(a_rank_taken_twice_and_ranks_that_never_come),
          cmocka_unit_test(running_out_of_descriptors_names_the_limit),
          cmocka_unit_test(a_discarded_id_holds_nothing),
          cmocka_unit_test(a_forked_child_does_no_harm), cmocka_unit_test(thirty_two_ranks),
          cmocka_unit_test(no_network_interface_and_no_room_in_dev_shm))
