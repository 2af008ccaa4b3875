/* Forks a job's ranks, waits for them, and checks what they have logged. */
#include "tests/support/job.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"
#include "tests/support/libfabric.h"
#include "tests/support/network.h"

struct job_shared {
    atomic_int arrived;
    atomic_int round;
    int64_t values[JOB_RANK_LIMIT];
    tutti_id id;
    _Atomic double time_of_death;
    /* The texts of the errors that CHECK_STATUS has seen, each followed by a zero byte. */
    atomic_size_t checked_bytes;
    char checked_errors[1 << 20];
};

#define WARNING_MARK "Tutti WARN"
#define THREADS_ON_NODES_WARNING "are on one machine, but talk over the network"

static _Thread_local int own_number = -1;
static struct job_shared *own_job; /* in a rank's process */
static char log_text[1 << 21];

void check_failed(const char *file, int line, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, own_number, text);
    _exit(1);
}

static void record_checked_error(const char *text)
{
    size_t bytes = strlen(text) + 1;
    size_t at = atomic_fetch_add(&own_job->checked_bytes, bytes);
    CHECK(at + bytes < sizeof own_job->checked_errors);
    memcpy(own_job->checked_errors + at, text, bytes);
}

void check_status(const char *file, int line, const char *call, int status, int expected,
                  const char *text)
{
    if (status != expected || (text[0] != '\0' && strstr(tutti_last_error(), text) == NULL)) {
        check_failed(file, line, "%s gave %d \"%s\", expected %d \"%s\"", call, status,
                     tutti_last_error(), expected, text);
    }
    if (own_job != NULL && text[0] != '\0') {
        record_checked_error(text);
    }
}

void check_cuda(const char *file, int line, const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        check_failed(file, line, "%s gave CUDA error %d", call, (int)result);
    }
}

void *driver_symbol(const char *name)
{
    void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    CHECK(symbol != NULL);
    return symbol;
}

void rank_barrier(const struct rank *rank)
{
    struct job_shared *shared = rank->shared;
    int round = shared->round;
    if (++shared->arrived == rank->ranks) {
        shared->arrived = 0;
        shared->round++;
    }
    while (shared->round == round) {
        tutti_sleep(25e-6 * rank->ranks);
    }
}

int64_t rank_highest(const struct rank *rank, int64_t value)
{
    rank->shared->values[rank->number] = value;
    rank_barrier(rank);
    for (int other = 0; other < rank->ranks; other++) {
        value = rank->shared->values[other] > value ? rank->shared->values[other] : value;
    }
    rank_barrier(rank);
    return value;
}

_Atomic double *rank_time_of_death(const struct rank *rank)
{
    return &rank->shared->time_of_death;
}

int64_t rank_lowest(const struct rank *rank, int64_t value)
{
    return ~rank_highest(rank, ~value);
}

tutti_id rank_share_id(const struct rank *rank)
{
    if (rank->number == 0) {
        CHECK_OK(tutti_id_create(&rank->shared->id));
    }
    rank_barrier(rank);
    tutti_id id = rank->shared->id;
    rank_barrier(rank);
    return id;
}

tutti_comm *rank_create_comm(const struct rank *rank, const tutti_config *config)
{
    tutti_id id = rank_share_id(rank);
    tutti_comm *comm;
    CHECK_OK(tutti_comm_create(&comm, &id, rank->number, rank->ranks, config));
    return comm;
}

int64_t comm_property(tutti_comm *comm, tutti_property property)
{
    int64_t value = 0;
    CHECK_OK(tutti_comm_get(comm, property, &value));
    return value;
}

uint64_t comm_tally(tutti_comm *comm, tutti_protocol protocol)
{
    uint64_t calls = 0;
    CHECK_OK(tutti_comm_tally(comm, protocol, &calls));
    return calls;
}

tutti_status comm_await(tutti_comm *comm)
{
    tutti_status status;
    while ((status = tutti_comm_status(comm)) == TUTTI_IN_PROGRESS) {
        tutti_sleep(200e-6);
    }
    return status;
}

static bool load_driver(void)
{
    struct tutti_error error;
    bool on_gpu;
    if (tutti_cuda_load(&on_gpu, &error) != TUTTI_OK) {
        check_failed(__FILE__, __LINE__, "%s", error.text);
    }
    return on_gpu;
}

bool test_expects_switch(void)
{
    return getenv("TEST_SWITCH") != NULL;
}

enum backend test_backend(void)
{
    static int status = -1;
    if (getenv("SIM_MACHINE") != NULL) {
        return ON_SIMULATOR;
    }
    if (status < 0) {
        pid_t child = fork();
        if (child == 0) {
            _exit(load_driver() ? 3 : 0);
        }
        assert_int_equal(waitpid(child, &status, 0), child);
    }
    return status == 0 ? ON_HOST : ON_GPU;
}

struct start {
    const struct job *job;
    struct rank rank;
};

static bool expects_warnings(const struct job *job)
{
    return job->warning != NULL || job->may_warn[0] != NULL;
}

static bool has_own_network(const struct job *job)
{
    return job->nodes != NULL && job->nodes[strspn(job->nodes, "abcd")] == '\0' && network_exists();
}

/* With TEST_RDMA or TEST_PROVIDER set, the counters must show that RDMA has carried all the data. A
 * rank that has died or ended its communicator may have been the only sender, and can no longer be
 * asked.
 */
static void check_transport(const struct job *job, const struct rank *rank)
{
    tutti_comm *comm = rank->comm;
    if ((getenv("TEST_RDMA") != NULL || getenv("TEST_PROVIDER") != NULL) && rank->nodes != NULL &&
        (comm == NULL || comm_property(comm, TUTTI_RANKS) == rank->ranks)) {
        CHECK(comm == NULL || comm_property(comm, TUTTI_TCP_BYTES) == 0);
        CHECK(job->doomed != 0 ||
              rank_highest(rank, comm == NULL || comm_property(comm, TUTTI_RDMA_BYTES) > 0));
    }
}

static void *run_rank(void *argument)
{
    const struct job *job = ((struct start *)argument)->job;
    struct rank *rank = &((struct start *)argument)->rank;
    CUcontext context;
    int gpus = 1;
    own_number = rank->number;
    if (has_own_network(job)) {
        network_enter(job->nodes[rank->number] - 'a');
    }
    if (!job->no_context && load_driver()) {
        CHECK_CUDA(cuDeviceGetCount, &gpus);
        rank->device = rank->number % gpus;
        CHECK_CUDA(cuDevicePrimaryCtxRetain, &context, rank->device);
        CHECK_CUDA(cuCtxSetCurrent, context);
        CHECK_CUDA(cuStreamCreate, &rank->stream, CU_STREAM_NON_BLOCKING);
    }
    if (!job->bare) {
        rank->comm = rank_create_comm(rank, NULL);
    }
    job->body(rank);
    if (!job->bare && !expects_warnings(job)) {
        check_transport(job, rank);
    }
    if (rank->comm != NULL) {
        CHECK_OK(tutti_comm_finalize(rank->comm));
        CHECK_OK(tutti_comm_destroy(rank->comm));
    }
    if (rank->stream != NULL) {
        CHECK_CUDA(cuStreamDestroy, rank->stream);
    }
    return NULL;
}

static _Noreturn void run_process(const struct job *job, struct job_shared *shared, int first,
                                  int log)
{
    struct start starts[JOB_RANK_LIMIT];
    pthread_t threads[JOB_RANK_LIMIT];
    int count = job->threads ? job->ranks : 1;
    const char *seconds = getenv("TEST_SECONDS");
    const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    for (size_t index = 0; index < TUTTI_COUNT(caught_by_cmocka); index++) {
        signal(caught_by_cmocka[index], SIG_DFL);
    }
    own_job = shared;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(seconds != NULL ? (unsigned)strtoul(seconds, NULL, 10) : 300);
    dup2(log, STDERR_FILENO);
    setenv("NCCL_SOCKET_IFNAME", has_own_network(job) ? "eth0" : "lo", 1);
    setenv("FI_TCP_IFACE", has_own_network(job) ? "eth0" : "lo", 1);
    setenv("NCCL_IB_DISABLE", getenv("TEST_RDMA") != NULL ? "0" : "1", 1);
    if (job->nodes != NULL) {
        setenv("NCCL_HOSTID", (char[]){job->nodes[first], '\0'}, 1);
    }
    for (size_t index = 0; index < TUTTI_COUNT(job->settings) && job->settings[index]; index++) {
        putenv((char *)job->settings[index]);
    }
    for (int index = 0; index < count; index++) {
        starts[index] = (struct start){job,
                                       {.number = first + index,
                                        .ranks = job->ranks,
                                        .device = -1,
                                        .argument = job->argument,
                                        .shared = shared,
                                        .nodes = job->nodes}};
        if (index > 0) {
            CHECK(pthread_create(&threads[index], NULL, run_rank, &starts[index]) == 0);
        }
    }
    run_rank(&starts[0]);
    for (int index = 1; index < count; index++) {
        pthread_join(threads[index], NULL);
    }
    exit(0);
}

/* Returns the first rank whose exit is not the expected one, and kills the others. Returns -1 if
 * there is no such rank. */
static int await_ranks(const struct job *job, pid_t *children, int count, int *status)
{
    int failed_rank = -1;
    for (int left = count; left > 0 && failed_rank < 0; left--) {
        pid_t ended = wait(status);
        for (int rank = 0; rank < count; rank++) {
            if (children[rank] == ended) {
                children[rank] = 0;
                failed_rank =
                    *status == (rank < 32 && job->doomed >> rank & 1 ? SIGKILL : 0) ? -1 : rank;
            }
        }
    }
    for (int rank = 0; rank < count; rank++) {
        if (children[rank] > 0) {
            kill(children[rank], SIGKILL);
            waitpid(children[rank], NULL, 0);
        }
    }
    return failed_rank;
}

/* Only namespaces can put the threads of one process on different nodes. */
static struct job assign_nodes(struct job job)
{
    static char letters[JOB_RANK_LIMIT + 1];
    const char *text = getenv("TEST_NODES");
    int nodes = text != NULL ? (int)strtol(text, NULL, 10) : 1;
    if (job.nodes == NULL && nodes > 1 && job.ranks > 1) {
        for (int rank = 0; rank <= job.ranks; rank++) {
            letters[rank] = (char)(rank < job.ranks ? 'a' + rank % nodes : '\0');
        }
        job.nodes = letters;
    }
    job.ranks = job.nodes != NULL ? (int)strlen(job.nodes) : job.ranks;
    job.threads &= has_own_network(&job) || job.nodes == NULL;
    if (job.threads && job.nodes != NULL && job.warning == NULL) {
        job.warning = THREADS_ON_NODES_WARNING;
    }
    return job;
}

static bool line_has(const char *line, const char *text)
{
    return text != NULL && memmem(line, strcspn(line, "\n"), text, strlen(text)) != NULL;
}

static bool is_expected(const struct job *job, const struct job_shared *shared, const char *line)
{
    if (!expects_warnings(job)) {
        return false;
    }
    for (size_t index = 0; index < TUTTI_COUNT(job->may_warn); index++) {
        if (line_has(line, job->may_warn[index])) {
            return true;
        }
    }
    /* A rank that is killed while it records a text leaves zeros, which must not match. */
    for (const char *text = shared->checked_errors;
         text < shared->checked_errors + shared->checked_bytes; text += strlen(text) + 1) {
        if (text[0] != '\0' && line_has(line, text)) {
            return true;
        }
    }
    return line_has(line, job->warning) ||
           (job->threads && line_has(line, THREADS_ON_NODES_WARNING));
}

/* Describes what is wrong with the warnings in the log. `problem` stays empty if nothing is. */
static void judge_warnings(const struct job *job, const struct job_shared *shared, char *problem,
                           size_t capacity)
{
    bool is_missing = job->warning != NULL;
    for (const char *line = log_text; (line = strstr(line, WARNING_MARK)) != NULL; line++) {
        is_missing &= !line_has(line, job->warning);
        if (!is_expected(job, shared, line)) {
            snprintf(problem, capacity, "a stray warning: %.*s", (int)strcspn(line, "\n"), line);
            return;
        }
    }
    if (is_missing) {
        snprintf(problem, capacity, "no warning has \"%s\"", job->warning);
    }
}

void job_run(struct job job)
{
    char problem[1024] = "";
    assert_true(job.warning == NULL || job.warning[0] != '\0');
    const char *obstacle = libfabric_prepare();
    SKIP_UNLESS(obstacle == NULL, obstacle);
    job = assign_nodes(job);
    struct job_shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    /* In memory, since a busy disk would hold up a rank that warns, and deadlines are checked. */
    int log = memfd_create("ranks' log", 0);
    pid_t children[JOB_RANK_LIMIT] = {0};
    int count = job.threads ? 1 : job.ranks;
    int status = 0;
    CHECK(shared != MAP_FAILED && log >= 0);
    fflush(NULL);
    for (int rank = 0; rank < count; rank++) {
        children[rank] = fork();
        if (children[rank] == 0) {
            run_process(&job, shared, rank, log);
        }
        assert_true(children[rank] > 0);
    }
    int failed_rank = await_ranks(&job, children, count, &status);
    ssize_t length = pread(log, log_text, sizeof log_text - 1, 0);
    log_text[length > 0 ? length : 0] = '\0';
    close(log);
    if (failed_rank < 0) {
        judge_warnings(&job, shared, problem, sizeof problem);
    }
    munmap(shared, sizeof *shared);
    if (failed_rank >= 0 || problem[0] != '\0') {
        fputs(strlen(log_text) > 6000 ? log_text + strlen(log_text) - 6000 : log_text, stderr);
    }
    if (failed_rank >= 0) {
        fail_msg("rank %d of %d %s", failed_rank, job.ranks,
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed");
    }
    if (problem[0] != '\0') {
        fail_msg("%s", problem);
    }
}

int count_in(const char *log, const char *text)
{
    int count = 0;
    for (const char *at = log; (at = strstr(at, text)) != NULL; at++) {
        count++;
    }
    return count;
}

const char *job_log(void)
{
    return log_text;
}
