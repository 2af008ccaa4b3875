/*
 * Runs a test's body on several ranks. The back end is whatever the environment gives: the host, a
 * real GPU, or the simulated driver. The test's own process never starts CUDA, so that it can fork.
 *
 * job_run is for the test's main thread. Each rank's thread owns its struct rank, and job_run
 * finalizes and destroys the communicator that the body leaves in it.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/cuda.h"
#include "base/library.h"
#include "base/system.h"
#include "tutti.h"

enum {
    JOB_RANK_LIMIT = 256
};

struct job_shared;

struct rank {
    int number;
    int ranks;
    int device; /* -1 on the host */
    tutti_comm *comm;
    CUstream stream;
    const void *argument;
    struct job_shared *shared;
    const char *nodes; /* as in the job; NULL on one node */
};

struct job {
    int ranks;
    void (*body)(struct rank *rank);
    const void *argument;
    const char *settings[8]; /* "NAME=value" */
    bool threads;            /* one process for all the ranks */
    bool bare;               /* the body makes its own communicators */
    bool no_context;         /* and its own CUDA context */
    uint32_t doomed;         /* a bit for each rank that is to die by SIGKILL */
    /* Text that a warning must contain. It must not be empty. */
    const char *warning;
    /* Texts of further warnings, which depend on timing or on the back end and need not appear. */
    const char *may_warn[6];
    /* A letter for each rank's node, which also gives the number of ranks. If it is NULL, the ranks
     * go to TEST_NODES nodes in turn, or to one node if that is unset. */
    const char *nodes;
};

/* Fails the test if a rank fails, if one is still running after five minutes, or on a stray
 * warning. A warning is stray unless it contains `warning` or one of `may_warn`. A job that sets
 * either of those may also log the errors that its ranks have checked with CHECK_STATUS. */
void job_run(struct job job);

/* What the ranks of the last job wrote to standard error. */
const char *job_log(void);

/* How often a text occurs in a log. */
int count_in(const char *log, const char *text);

enum backend {
    ON_HOST,
    ON_GPU,
    ON_SIMULATOR
};

enum backend test_backend(void);

/* Whether TEST_SWITCH says that the ranks have an NVSwitch, real or emulated. */
bool test_expects_switch(void);

/* Says why on a line that starts with "skipped: ", and leaves the test. */
#define SKIP_UNLESS(condition, reason)                            \
    do {                                                          \
        if (!(condition)) {                                       \
            print_message("skipped: %s: %s\n", __func__, reason); \
            skip();                                               \
            return;                                               \
        }                                                         \
    } while (0)

#define TEST(name) static void name(void **state __attribute__((unused)))

/* A main function. Its one argument, if given, is a pattern for the names of the tests to run. */
#define TEST_MAIN(...)                                    \
    int main(int argc, char **argv)                       \
    {                                                     \
        const struct CMUnitTest tests[] = {__VA_ARGS__};  \
        cmocka_set_test_filter(argc > 1 ? argv[1] : "*"); \
        return cmocka_run_group_tests(tests, NULL, NULL); \
    }

/* ---- Inside a rank, where a failed check ends the process ---- */

TUTTI_PRINTF(3) _Noreturn void check_failed(const char *file, int line, const char *format, ...);

#define CHECK(condition) \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))

#define CHECK_STATUS(call, expected, text) \
    check_status(__FILE__, __LINE__, #call, (int)(call), (int)(expected), text)
#define CHECK_OK(call) CHECK_STATUS(call, TUTTI_OK, "")

#define CHECK_CUDA(function, ...) \
    check_cuda(__FILE__, __LINE__, #function, tutti_cuda.function(__VA_ARGS__))

/* For a function that the library has no need to load. */
#define CHECK_OTHER_CUDA(function, ...)       \
    check_cuda(__FILE__, __LINE__, #function, \
               ((__typeof__(function) *)driver_symbol(TUTTI_NAME_OF(function)))(__VA_ARGS__))

void *driver_symbol(const char *name);

/* Unless `text` is empty, the last error must contain it. */
void check_status(const char *file, int line, const char *call, int status, int expected,
                  const char *text);
void check_cuda(const char *file, int line, const char *call, CUresult result);

/* A barrier of the job's ranks, through shared memory. It needs no communicator. */
void rank_barrier(const struct rank *rank);

/* Collective: the lowest and the highest of the ranks' values. */
int64_t rank_lowest(const struct rank *rank, int64_t value);
int64_t rank_highest(const struct rank *rank, int64_t value);

/* When a rank died or was cut off, by tutti_seconds. All ranks of the job share this one value. */
_Atomic double *rank_time_of_death(const struct rank *rank);

/* Collective: a new id, the same on all ranks. */
tutti_id rank_share_id(const struct rank *rank);

/* Collective. `config` may be NULL. */
tutti_comm *rank_create_comm(const struct rank *rank, const tutti_config *config);

int64_t comm_property(tutti_comm *comm, tutti_property property);
uint64_t comm_tally(tutti_comm *comm, tutti_protocol protocol);

/* Polls until the status is no longer TUTTI_IN_PROGRESS. */
tutti_status comm_await(tutti_comm *comm);
