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
#include "tests/support/network.h"

struct job_shared_words {
    atomic_int arrived;
    atomic_int round;
    int64_t values[JOB_RANK_LIMIT];
    tutti_id id;
    _Atomic double time_of_death;
};

static _Thread_local int own_number = -1;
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

void check_status(const char *file, int line, const char *call, int status, int expected,
                  const char *text)
{
    if (status != expected || (text[0] != '\0' && strstr(tutti_last_error(), text) == NULL)) {
        check_failed(file, line, "%s gave %d \"%s\", expected %d \"%s\"", call, status,
                     tutti_last_error(), expected, text);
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
    struct job_shared_words *shared_words = rank->shared_words;
    int round = shared_words->round;
    if (++shared_words->arrived == rank->ranks) {
        shared_words->arrived = 0;
        shared_words->round++;
    }
    while (shared_words->round == round) {
        tutti_sleep(25e-6 * rank->ranks);
    }
}

int64_t rank_highest(const struct rank *rank, int64_t value)
{
    rank->shared_words->values[rank->number] = value;
    rank_barrier(rank);
    for (int other = 0; other < rank->ranks; other++) {
        value =
            rank->shared_words->values[other] > value ? rank->shared_words->values[other] : value;
    }
    rank_barrier(rank);
    return value;
}

_Atomic double *rank_time_of_death(const struct rank *rank)
{
    return &rank->shared_words->time_of_death;
}

int64_t rank_lowest(const struct rank *rank, int64_t value)
{
    return ~rank_highest(rank, ~value);
}

tutti_id rank_share_id(const struct rank *rank)
{
    if (rank->number == 0) {
        CHECK_OK(tutti_id_create(&rank->shared_words->id));
    }
    rank_barrier(rank);
    tutti_id id = rank->shared_words->id;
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

static bool has_own_network(const struct job *job)
{
    return job->nodes != NULL && job->nodes[strspn(job->nodes, "abcd")] == '\0' && network_exists();
}

/* With TEST_RDMA set, the counters must show that RDMA has carried all the data. */
static void check_transport(const struct rank *rank)
{
    if (getenv("TEST_RDMA") != NULL && rank->nodes != NULL &&
        comm_property(rank->comm, TUTTI_RANKS) == rank->ranks) {
        CHECK(comm_property(rank->comm, TUTTI_TCP_BYTES) == 0);
        CHECK(rank_highest(rank, comm_property(rank->comm, TUTTI_RDMA_BYTES)) > 0);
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
    if (!job->bare && job->warning == NULL && rank->comm != NULL) {
        check_transport(rank);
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

static _Noreturn void run_process(const struct job *job, struct job_shared_words *shared_words,
                                  int first, int log)
{
    struct start starts[JOB_RANK_LIMIT];
    pthread_t threads[JOB_RANK_LIMIT];
    int count = job->threads ? job->ranks : 1;
    const char *patience = getenv("TEST_SECONDS");
    const int caught_by_cmocka[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    for (size_t index = 0; index < TUTTI_COUNT(caught_by_cmocka); index++) {
        signal(caught_by_cmocka[index], SIG_DFL);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(patience != NULL ? (unsigned)strtoul(patience, NULL, 10) : 300);
    dup2(log, STDERR_FILENO);
    setenv("NCCL_SOCKET_IFNAME", has_own_network(job) ? "eth0" : "lo", 1);
    setenv("NCCL_IB_DISABLE", getenv("TEST_RDMA") != NULL ? "0" : "1", 1);
    if (job->nodes != NULL) {
        setenv("NCCL_HOSTID", (char[]){job->nodes[first], '\0'}, 1);
    }
    for (size_t index = 0; index < TUTTI_COUNT(job->settings) && job->settings[index]; index++) {
        putenv((char *)job->settings[index]);
    }
    for (int index = 0; index < count; index++) {
        starts[index] = (struct start){job,
                                       {first + index, job->ranks, -1, .argument = job->argument,
                                        .shared_words = shared_words, .nodes = job->nodes}};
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

/* Returns the first rank that ended as it should not, or -1. The others are then killed. */
static int await_ranks(const struct job *job, pid_t *children, int count, int *status)
{
    int culprit = -1;
    for (int left = count; left > 0 && culprit < 0; left--) {
        pid_t ended = wait(status);
        for (int rank = 0; rank < count; rank++) {
            if (children[rank] == ended) {
                children[rank] = 0;
                culprit =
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
    return culprit;
}

/* Only namespaces can put the threads of one process on different nodes. */
static struct job lay_out(struct job job)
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
        job.warning = "are on one machine, but talk over the network";
    }
    return job;
}

void job_run(struct job job)
{
    job = lay_out(job);
    struct job_shared_words *shared_words =
        mmap(NULL, sizeof *shared_words, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    FILE *log = tmpfile();
    pid_t children[JOB_RANK_LIMIT] = {0};
    int count = job.threads ? 1 : job.ranks;
    int status = 0;
    CHECK(shared_words != MAP_FAILED && log != NULL);
    fflush(NULL);
    for (int rank = 0; rank < count; rank++) {
        children[rank] = fork();
        if (children[rank] == 0) {
            run_process(&job, shared_words, rank, fileno(log));
        }
        assert_true(children[rank] > 0);
    }
    int culprit = await_ranks(&job, children, count, &status);
    ssize_t length = pread(fileno(log), log_text, sizeof log_text - 1, 0);
    log_text[length > 0 ? length : 0] = '\0';
    fclose(log);
    munmap(shared_words, sizeof *shared_words);

    bool warned_rightly = job.warning != NULL ? strstr(log_text, job.warning) != NULL
                                              : strstr(log_text, "Tutti WARN") == NULL;
    if (culprit >= 0 || !warned_rightly) {
        fputs(strlen(log_text) > 6000 ? log_text + strlen(log_text) - 6000 : log_text, stderr);
    }
    if (culprit >= 0) {
        fail_msg("rank %d of %d %s", culprit, job.ranks,
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed");
    }
    if (!warned_rightly) {
        fail_msg("expected %s in the log", job.warning != NULL ? job.warning : "no warning");
    }
}

const char *job_log(void)
{
    return log_text;
}
