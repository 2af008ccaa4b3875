/* What a rank has sent to another node arrives, whatever the sender does once its call has
 * ended. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/faults.h"
#include "tests/support/network.h"

enum {
    KIB = 1024,
    MIB = 1024 * KIB
};

enum ending {
    BY_DESTROY,
    BY_ABORT,
    BY_EXIT
};

struct transfer {
    size_t bytes;
    bool broadcasts;
    enum ending ending;
};

static void set_tcp(const char *name, const char *value)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/sys/net/ipv4/tcp_%s", name);
    FILE *file = fopen(path, "w");
    CHECK(file != NULL && fputs(value, file) >= 0 && fclose(file) == 0);
}

static void move(const struct rank *rank, const struct transfer *transfer, int32_t *buffer)
{
    size_t count = transfer->bytes / sizeof *buffer;
    tutti_status issued =
        transfer->broadcasts
            ? tutti_broadcast(rank->comm, buffer, buffer, count, TUTTI_INT32, 0, rank->stream)
        : rank->number == 0
            ? tutti_send(rank->comm, buffer, count, TUTTI_INT32, 1, rank->stream)
            : tutti_receive(rank->comm, buffer, count, TUTTI_INT32, 0, rank->stream);
    CHECK_OK(outcome_of(rank, rank->comm, issued));
}

/* The test's own hosts get a send buffer that holds the whole transfer, and a receive buffer that
 * does not. They drop a closed socket's unsent bytes in under a second, and not in minutes. */
static void shorten_tcp_limits(void)
{
    set_tcp("orphan_retries", "1");
    set_tcp("wmem", "4096 4194304 4194304");
    set_tcp("rmem", "4096 65536 65536");
}

/* A broadcast's root waits until the other rank has begun the call, so there that rank is stopped
 * in the call while the root is late. */
static void *stop_soon(void *unused)
{
    tutti_sleep(0.15);
    rank_stop(2);
    return unused;
}

static void late_receiver_body(struct rank *rank)
{
    const struct transfer *transfer = rank->argument;
    size_t count = transfer->bytes / sizeof(int32_t);
    int32_t *buffer = ramp_allocate(rank, count, 0, 0);
    pthread_t thread;
    shorten_tcp_limits();
    rank->comm = rank_create_comm(rank, NULL);
    check_sum(rank, rank->comm, 1);
    ramp_write(rank, buffer, count, rank->number, 1);
    rank_barrier(rank);
    if (rank->number == 1) {
        CHECK(!transfer->broadcasts || pthread_create(&thread, NULL, stop_soon, NULL) == 0);
        tutti_sleep(transfer->broadcasts ? 0 : 2);
        move(rank, transfer, buffer);
        CHECK(ramp_matches(rank, buffer, count, 0, 1));
        CHECK(!transfer->broadcasts || pthread_join(thread, NULL) == 0);
    } else {
        tutti_sleep(transfer->broadcasts ? 0.3 : 0);
        move(rank, transfer, buffer);
    }
    if (rank->number == 0 && transfer->ending == BY_EXIT) {
        _exit(0);
    }
    if (rank->number == 0 && transfer->ending == BY_ABORT) {
        rank_give_up(rank);
    }
    buffer_free(rank, buffer);
}

static void run_late(struct transfer transfer, const char *setting)
{
    job_run((struct job){.body = late_receiver_body,
                         .argument = &transfer,
                         .nodes = "ab",
                         .settings = {"TUTTI_COURIERS=1", setting},
                         .bare = true});
}

/* The barrier lets rank 1 receive only after the send has ended. */
static void early_sender_body(struct rank *rank)
{
    const struct transfer transfer = {.bytes = MIB};
    int32_t *buffer = ramp_allocate(rank, MIB / sizeof *buffer, rank->number, 1);
    set_tcp("rmem", "4096 131072 6291456"); /* Linux's defaults */
    set_tcp("wmem", "4096 16384 4194304");
    rank->comm = rank_create_comm(rank, NULL);
    if (rank->number == 0) {
        move(rank, &transfer, buffer);
    }
    rank_barrier(rank);
    if (rank->number == 0) {
        _exit(0);
    }
    tutti_sleep(0.2);
    move(rank, &transfer, buffer);
    CHECK(ramp_matches(rank, buffer, MIB / sizeof *buffer, 0, 1));
    buffer_free(rank, buffer);
}

static void no_receiver_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, MIB / sizeof *buffer, 0, 1);
    shorten_tcp_limits();
    rank->comm = rank_create_comm(rank, NULL);
    if (rank->number == 0) {
        tutti_status issued = tutti_send(rank->comm, buffer, MIB, TUTTI_INT8, 1, rank->stream);
        CHECK_STATUS(outcome_of(rank, rank->comm, issued), TUTTI_ERROR_REMOTE,
                     "aborted its communicator");
    } else {
        tutti_sleep(0.5);
    }
    rank_give_up(rank);
    buffer_free(rank, buffer);
}

TEST(a_late_receiver_gets_a_message_however_its_sender_ends)
{
    SKIP_WITHOUT_NETWORK();
    run_late((struct transfer){.bytes = MIB, .ending = BY_DESTROY}, NULL);
    run_late((struct transfer){.bytes = 200 * KIB, .ending = BY_ABORT}, "TUTTI_IO_URING=0");
    run_late((struct transfer){.bytes = MIB, .ending = BY_EXIT}, "TUTTI_COURIERS=3");
}

TEST(a_stopped_receiver_gets_a_broadcast_whose_root_exits)
{
    SKIP_WITHOUT_NETWORK();
    run_late((struct transfer){MIB, true, BY_EXIT}, NULL);
}

TEST(a_mebibyte_is_sent_without_its_receive)
{
    SKIP_WITHOUT_NETWORK();
    job_run((struct job){.body = early_sender_body,
                         .nodes = "ab",
                         .settings = {"TUTTI_COURIERS=1", "TUTTI_TIMEOUT=10"},
                         .bare = true});
}

TEST(a_send_that_has_not_left_fails_when_its_receiver_aborts)
{
    SKIP_WITHOUT_NETWORK();
    job_run(
        (struct job){.body = no_receiver_body, .nodes = "ab", .bare = true, .warning = "aborted"});
}

TEST_MAIN(cmocka_unit_test(a_late_receiver_gets_a_message_however_its_sender_ends),
          cmocka_unit_test(a_stopped_receiver_gets_a_broadcast_whose_root_exits),
          cmocka_unit_test(a_mebibyte_is_sent_without_its_receive),
          cmocka_unit_test(a_send_that_has_not_left_fails_when_its_receiver_aborts))
