/* Long runs, and runs at a limit, leave nothing behind. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/calls.h"
#include "tests/support/faults.h"

enum {
    MIB = 1 << 20,
    COUNT = 1000
};

struct resources {
    int descriptors;
    int threads;
    int mappings;    /* of shared memory */
    size_t gpu_free; /* bytes */
};

static int count_shared_mappings(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps) != NULL) {
        count += strstr(line, "/memfd:tutti") != NULL;
    }
    fclose(maps);
    return count;
}

static struct resources resources_now(const struct rank *rank)
{
    struct resources now = {count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                            count_shared_mappings(), 0};
    if (rank->device >= 0) {
        CHECK_CUDA(cuMemGetInfo, &now.gpu_free, &(size_t){0});
    }
    return now;
}

/* Measures after a pause, in which every rank's reaper thread frees what it still holds. */
static struct resources resources_at_rest(const struct rank *rank)
{
    rank_barrier(rank);
    tutti_sleep(0.5);
    struct resources resources = resources_now(rank);
    rank_barrier(rank);
    return resources;
}

static bool holds_no_more(const struct rank *rank, struct resources before)
{
    struct resources now = resources_now(rank);
    return now.descriptors <= before.descriptors && now.threads <= before.threads &&
           now.mappings <= before.mappings && now.gpu_free >= before.gpu_free;
}

/* In turn: an init that fails, a destroy, and an abort while rank 0 waits alone on a GPU. */
static void run_cycle(struct rank *rank, int32_t *buffer, int cycle)
{
    tutti_id id = rank_share_id(rank);
    if (cycle % 3 == 0) {
        CHECK(tutti_comm_create(&rank->comm, &id, rank->number, rank->ranks + rank->number, NULL) !=
              TUTTI_OK);
        CHECK(last_error_has(" ranks, but rank "));
        return;
    }
    CHECK_OK(tutti_comm_create(&rank->comm, &id, rank->number, rank->ranks, NULL));
    check_sum_in(rank, rank->comm, buffer, COUNT);
    if (cycle % 3 == 2 && rank->number == 0 && rank->device >= 0) {
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    }
    rank_barrier(rank);
    CHECK_OK(cycle % 3 == 1 ? tutti_comm_destroy(rank->comm) : tutti_comm_abort(rank->comm));
    rank->comm = NULL;
    rank_synchronize(rank);
}

static void cycles_body(struct rank *rank)
{
    const int warm_up = 6;
    int32_t *buffer = buffer_allocate(rank, COUNT * sizeof *buffer);
    for (int cycle = 0; cycle < warm_up; cycle++) {
        run_cycle(rank, buffer, cycle);
    }
    struct resources before = resources_at_rest(rank);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}) == 0);
    for (int cycle = 0; cycle < *(const int *)rank->argument; cycle++) {
        run_cycle(rank, buffer, cycle);
    }
    CHECK_EVENTUALLY(holds_no_more(rank, before));
    printf("rank %d holds %d descriptors and %d threads, and %zu MiB of the GPU are free\n",
           rank->number, before.descriptors, before.threads, before.gpu_free / MIB);
    rank_barrier(rank);
    buffer_free(rank, buffer);
}

static void issue_groups(const struct rank *rank, int groups, int calls)
{
    for (int group = 0; group < groups; group++) {
        CHECK_OK(tutti_group_begin());
        for (int call = 0; call < calls; call += 2) {
            CHECK_OK(tutti_send(rank->comm, NULL, 0, TUTTI_INT8, 0, rank->stream));
            CHECK_OK(tutti_receive(rank->comm, NULL, 0, TUTTI_INT8, 0, rank->stream));
        }
        CHECK_OK(tutti_barrier(rank->comm, rank->stream));
        CHECK_OK(tutti_group_end());
        rank_synchronize(rank);
    }
}

/* The least that a leak could take is 32 bytes a group. */
static void flat_heap_body(struct rank *rank)
{
    const int groups = 5000;
    issue_groups(rank, 100, 200);
    size_t before = mallinfo2().uordblks;
    issue_groups(rank, groups, 200);
    CHECK(mallinfo2().uordblks < before + (size_t)groups * 8);
}

static void mixed_body(struct rank *rank)
{
    static struct call calls[500];
    struct arena arena = arena_open(rank, SHAREABLE_ARENA, 8 * MIB);
    long total = *(const long *)rank->argument;
    uint64_t seed = 9;
    for (long batch = 0; batch * (long)TUTTI_COUNT(calls) < total; batch++) {
        if (batch == total / (long)TUTTI_COUNT(calls) / 2) {
            arena_register(&arena);
        }
        for (size_t index = 0; index < TUTTI_COUNT(calls); index++) {
            calls[index] = call_at_random(&seed, rank->ranks, index % 50 == 0 ? 64 << 10 : 1 << 10);
        }
        calls_run(&arena, calls, TUTTI_COUNT(calls), batch % 10 < STYLES ? batch % 10 : ONE_BY_ONE);
    }
    CHECK(comm_tally(rank->comm, TUTTI_PACKET) > 100 && comm_tally(rank->comm, TUTTI_STAGED) > 10);
    CHECK(comm_tally(rank->comm, TUTTI_DIRECT) > 10);
    arena_close(&arena);
}

static size_t addresses_in_use(void)
{
    char text[64] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
    fclose(file);
    return strtoull(text, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

/* Rank 1 has room for its threads, but not for the heaps. */
static void short_of_memory_body(struct rank *rank)
{
    struct resources before = resources_at_rest(rank);
    struct rlimit limit = {addresses_in_use() + 400 * MIB, RLIM_INFINITY};
    tutti_id id = rank_share_id(rank);
    tutti_comm *comm;
    CHECK(setenv("TUTTI_HEAP_BYTES", "1G", 1) == 0);
    CHECK(rank->number != 1 || setrlimit(RLIMIT_AS, &limit) == 0);
    CHECK(tutti_comm_create(&comm, &id, rank->number, rank->ranks, NULL) != TUTTI_OK);
    CHECK(last_error_has("rank 1: ") && last_error_has("ulimit -v, is "));
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
    CHECK_EVENTUALLY(holds_no_more(rank, before));
    rank_barrier(rank);
    check_sum(rank, rank->comm, COUNT);
}

/* Two jobs start at the same time, each with a rank that is late. */
static void two_jobs_body(struct rank *rank)
{
    for (int round = 0; round < 4; round++) {
        tutti_id ids[] = {rank_share_id(rank), rank_share_id(rank)};
        tutti_comm *comm;
        tutti_sleep(rank->number / 2 == round % 2 ? 0.05 : 0);
        CHECK_OK(tutti_comm_create(&comm, &ids[rank->number % 2], rank->number / 2, 2, NULL));
        check_sum(rank, comm, COUNT + (size_t)rank->number % 2);
        CHECK_OK(tutti_comm_destroy(comm));
        rank_barrier(rank);
        CHECK_OK(rank->number == 0 ? tutti_id_discard(&ids[1]) : TUTTI_OK);
    }
}

TEST(cycles_leave_no_descriptor_thread_or_memory)
{
    int cycles = test_backend() == ON_HOST ? 1000 : 600;
    job_run((struct job){2,
                         cycles_body,
                         &cycles,
                         {"TUTTI_HEAP_BYTES=2M"},
                         .bare = true,
                         .warning = " ranks, but rank ",
                         .may_warn = {"aborted its communicator", "the communicator was aborted"}});
}

TEST(the_heap_stays_flat_over_a_million_grouped_calls)
{
    SKIP_UNLESS(test_backend() != ON_GPU, "the driver has a heap of its own");
    job_run((struct job){1, .body = flat_heap_body});
}

/* The counters pass 2^32 in one half, and 2^64 in the other. */
TEST(mixed_collectives_from_just_below_the_wrap)
{
    const char *const starts[] = {"TUTTI_FIRST_SEQUENCE=4294967000", "TUTTI_FIRST_SEQUENCE=-300"};
    long calls = test_backend() == ON_GPU ? 500000 : 2000;
    for (size_t index = 0; index < TUTTI_COUNT(starts); index++) {
        job_run((struct job){
            3, mixed_body, &calls,
            .settings = {starts[index], "TUTTI_PACKET_BYTES=512", "TUTTI_MULTICAST=0"}});
    }
}

TEST(running_out_of_memory_names_the_limit_on_all_ranks)
{
    SKIP_UNLESS(test_backend() == ON_HOST, "hgx_test has the driver run out");
    job_run((struct job){3, short_of_memory_body, .warning = "ulimit -v, is "});
    job_run(
        (struct job){.body = short_of_memory_body, .warning = "ulimit -v, is ", .nodes = "aab"});
}

TEST(two_jobs_on_one_machine_keep_apart)
{
    job_run((struct job){4, two_jobs_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(cycles_leave_no_descriptor_thread_or_memory),
          cmocka_unit_test(the_heap_stays_flat_over_a_million_grouped_calls),
          cmocka_unit_test(mixed_collectives_from_just_below_the_wrap),
          cmocka_unit_test(running_out_of_memory_names_the_limit_on_all_ranks),
          cmocka_unit_test(two_jobs_on_one_machine_keep_apart))
