/* The library in a process that forks, has closed its standard descriptors, or has tight limits. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/faults.h"

enum {
    COUNT = 100000,
    BYTES = 1 << 20,
    LARGE_PAGE = 64 << 10
};

static bool has_large_pages;

/* With large pages, the parts of one range can only be mapped in whole ones. */
void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    if (has_large_pages && flags == (MAP_SHARED | MAP_FIXED) && len % LARGE_PAGE != 0) {
        errno = EINVAL;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset);
}

static void use_overlap(const struct rank *rank, tutti_comm *comm)
{
    int32_t *input = ramp_allocate(rank, (size_t)rank->ranks * 64, 1, 0);
    int32_t *output = ramp_allocate(rank, 64, 0, 0);
    tutti_overlap *overlap;
    CHECK_OK(tutti_overlap_create(comm, BYTES, &overlap));
    CHECK_OK(tutti_overlap_reduce_scatter(comm, overlap, input, output, 1, 64, TUTTI_INT32,
                                          rank->stream));
    CHECK_OK(tutti_overlap_end(comm, overlap, NULL, 0));
    CHECK(ramp_matches(rank, output, 64, rank->ranks, 0));
    CHECK_OK(tutti_overlap_destroy(comm, overlap));
    buffer_free(rank, input);
    buffer_free(rank, output);
}

static void use_everything(struct rank *rank)
{
    tutti_comm *comm = rank_create_comm(rank, NULL);
    tutti_comm *children[2];
    tutti_window *window;
    void *memory;
    CHECK_OK(tutti_memory_allocate(&memory, BYTES));
    CHECK_OK(tutti_window_register(comm, memory, BYTES, &window));
    CHECK_OK(tutti_comm_split(comm, 0, rank->number, NULL, &children[0]));
    CHECK_OK(tutti_comm_shrink(comm, NULL, 0, NULL, &children[1]));
    if (rank->nodes == NULL) {
        use_overlap(rank, comm);
    }
    for (int index = 0; index < 2; index++) {
        check_sum(rank, children[index], 10);
        CHECK_OK(tutti_comm_destroy(children[index]));
    }
    check_sum_in(rank, comm, memory, COUNT);
    CHECK_OK(tutti_comm_wait_and_destroy(comm));
    CHECK_OK(tutti_memory_free(memory));
}

static void misuse_in_child(const struct rank *rank, tutti_window *window, void *memory)
{
    tutti_comm *comm = rank->comm;
    tutti_comm *child;
    const char *cause = "belongs to the process that forked this one";
    CHECK_OK(tutti_group_end());
    CHECK_STATUS(tutti_barrier(comm, rank->stream), TUTTI_ERROR_USAGE, cause);
    CHECK_STATUS(tutti_comm_revoke(comm), TUTTI_ERROR_USAGE, cause);
    CHECK_STATUS(tutti_comm_finalize(comm), TUTTI_ERROR_USAGE, cause);
    CHECK_STATUS(tutti_comm_shrink(comm, NULL, 0, NULL, &child), TUTTI_ERROR_USAGE, cause);
    CHECK_STATUS(tutti_window_deregister(comm, window), TUTTI_ERROR_USAGE, cause);
    CHECK_OK(tutti_memory_free(memory));
    CHECK_OK(tutti_comm_abort(comm));
    CHECK_OK(tutti_comm_wait_and_destroy(comm));
}

/* The fork comes while a group is open. */
static void fork_body(struct rank *rank)
{
    tutti_window *window;
    void *memory;
    int status = -1;
    CHECK_OK(tutti_memory_allocate(&memory, BYTES));
    CHECK_OK(tutti_window_register(rank->comm, memory, BYTES, &window));
    CHECK_OK(tutti_group_begin());
    CHECK_OK(tutti_barrier(rank->comm, rank->stream));
    pid_t child = fork();
    if (child == 0) {
        misuse_in_child(rank, window, memory);
        allow_driver_leaks();
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(tutti_group_end());
    tutti_sleep(0.2);
    check_sum_in(rank, rank->comm, memory, COUNT);
    CHECK_OK(tutti_window_deregister(rank->comm, window));
    CHECK_OK(tutti_memory_free(memory));
}

static void closed_body(struct rank *rank)
{
    int log = fcntl(STDERR_FILENO, F_DUPFD, 100);
    bool all_refuse = true;
    for (int descriptor = 0; descriptor < 3; descriptor++) {
        close(descriptor);
    }
    rank->comm = rank_create_comm(rank, NULL);
    for (int descriptor = 0; descriptor < 3; descriptor++) {
        all_refuse &= write(descriptor, "stray output\n", 13) < 0 && errno == EBADF;
    }
    dup2(log, STDERR_FILENO);
    CHECK(all_refuse);
    check_sum(rank, rank->comm, COUNT);
}

static void *run_with_context(void *argument)
{
    struct rank *rank = argument;
    CUcontext context;
    if (rank->device >= 0) {
        CHECK_CUDA(cuDevicePrimaryCtxRetain, &context, rank->device);
        CHECK_CUDA(cuCtxSetCurrent, context);
    }
    use_everything(rank);
    return NULL;
}

/* The wide guard catches a frame that would reach past a guard of one page. */
static void small_stack_body(struct rank *rank)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    CHECK(pthread_attr_setstacksize(&attributes, *(const size_t *)rank->argument) == 0);
    CHECK(pthread_attr_setguardsize(&attributes, (size_t)1 << 20) == 0);
    CHECK(pthread_create(&thread, &attributes, run_with_context, rank) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&attributes);
}

/* The log is a file too, and is already past the limit. */
static void file_limit_body(struct rank *rank)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    use_everything(rank);
    tutti_warn("this line has no room");
}

static void large_pages_body(struct rank *rank)
{
    has_large_pages = true;
    use_everything(rank);
}

static void polling_body(struct rank *rank)
{
    if (rank->number == 1) {
        rank_give_up(rank);
        return;
    }
    const char *cause = "aborted its communicator";
    CHECK_STATUS(outcome_of(rank, rank->comm, tutti_barrier(rank->comm, rank->stream)),
                 TUTTI_ERROR_REMOTE, cause);
    for (int poll = 0; poll < 1000; poll++) {
        CHECK_STATUS(tutti_comm_status(rank->comm), TUTTI_ERROR_REMOTE, cause);
        CHECK_STATUS(tutti_barrier(rank->comm, rank->stream), TUTTI_ERROR_REMOTE, cause);
    }
    rank_give_up(rank);
}

TEST(a_forked_child_cannot_harm_its_parent)
{
    job_run((struct job){2, fork_body, .warning = "forked this one"});
    job_run((struct job){.body = fork_body, .nodes = "ab", .warning = "forked this one"});
}

TEST(closed_standard_descriptors_stay_unusable)
{
    job_run((struct job){2, closed_body, .settings = {"NCCL_DEBUG=INFO"}, .bare = true});
    job_run((struct job){.body = closed_body, .nodes = "ab", .bare = true});
}

/* A real driver needs more than Tutti does. */
TEST(a_small_stack_is_enough)
{
    size_t bytes = test_backend() == ON_GPU ? 128 << 10 : 40 << 10;
    SKIP_UNLESS((size_t)PTHREAD_STACK_MIN <= bytes, "this machine allows no stack that small");
    job_run((struct job){3, small_stack_body, &bytes, .bare = true});
    job_run(
        (struct job){.body = small_stack_body, .argument = &bytes, .nodes = "aab", .bare = true});
}

TEST(a_limit_on_the_size_of_files_does_no_harm)
{
    SKIP_UNLESS(test_backend() != ON_SIMULATOR, "the simulated GPUs keep their memory in files");
    job_run((struct job){2, file_limit_body, .bare = true});
    job_run((struct job){2, file_limit_body, .settings = {"NCCL_P2P_DISABLE=1"}, .bare = true});
    job_run((struct job){.body = file_limit_body, .nodes = "aab", .bare = true});
}

TEST(pages_may_have_64_kib)
{
    job_run((struct job){3, large_pages_body, .bare = true});
}

TEST(a_sticky_error_is_logged_once_for_each_kind_of_call)
{
    job_run((struct job){2, polling_body, .warning = "aborted its communicator"});
    assert_in_range(job_log_count("Tutti WARN"), 1, 2);
}

TEST_MAIN(cmocka_unit_test(a_forked_child_cannot_harm_its_parent),
          cmocka_unit_test(closed_standard_descriptors_stay_unusable),
          cmocka_unit_test(a_small_stack_is_enough),
          cmocka_unit_test(a_limit_on_the_size_of_files_does_no_harm),
          cmocka_unit_test(pages_may_have_64_kib),
          cmocka_unit_test(a_sticky_error_is_logged_once_for_each_kind_of_call))
