/* What a communicator across nodes asks of the process around it. It runs on the host back end. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/faults.h"

static void many_communicators_body(struct rank *rank)
{
    for (int round = 0; round < 5; round++) {
        CHECK_OK(tutti_comm_destroy(rank_create_comm(rank, NULL)));
    }
}

static int count_sockets(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        int type;
        count += getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0;
    }
    return count;
}

static bool maps_a_ring(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    bool found = false;
    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps) != NULL) {
        found |= strstr(line, "[io_uring]") != NULL;
    }
    fclose(maps);
    return found;
}

static void fork_body(struct rank *rank)
{
    int sockets = count_sockets();
    int status = -1;
    rank->comm = rank_create_comm(rank, NULL);
    check_sum(rank, rank->comm, 10);
    tutti_id id = rank_share_id(rank);
    pid_t child = fork();
    if (child == 0) {
        CHECK(count_sockets() == sockets && !maps_a_ring());
        CHECK_OK(tutti_id_discard(&id));
        CHECK_OK(tutti_id_create(&id));
        CHECK_OK(tutti_id_discard(&id));
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    tutti_comm *second;
    CHECK_OK(tutti_comm_create(&second, &id, rank->number, rank->ranks, NULL));
    CHECK_OK(tutti_comm_destroy(second));
    check_sum(rank, rank->comm, 10);
}

TEST(a_process_warns_once_of_a_cause_that_every_communicator_has)
{
    job_run((struct job){.body = many_communicators_body,
                         .nodes = "ab",
                         .settings = {"TUTTI_ZERO_COPY=1", "TUTTI_IO_URING=0", "TUTTI_COURIERS=3"},
                         .bare = true,
                         .warning = "sends with a copy"});
    assert_int_equal(job_log_count("Tutti WARN"), 2);
}

TEST(a_forked_child_has_none_of_its_parents_sockets_or_queues)
{
    job_run((struct job){.body = fork_body, .nodes = "aab", .bare = true});
}

TEST_MAIN(cmocka_unit_test(a_process_warns_once_of_a_cause_that_every_communicator_has),
          cmocka_unit_test(a_forked_child_has_none_of_its_parents_sockets_or_queues))
