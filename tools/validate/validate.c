/* Runs the stages of tutti doctor --full in turn, each in new processes and with a time limit. */
#include "tools/validate/validate.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/system.h"
#include "tools/bench/bench.h"
#include "tools/common/mps.h"
#include "tools/common/support.h"
#include "tools/doctor/examine.h"
#include "tools/validate/baseline.h"
#include "topology/discover.h"

/* Deadlines from the start. They leave time to kill hung processes and stop MPS in five minutes. */
#define TESTS_END_SECONDS 215.0
#define BENCHMARK_END_SECONDS 270.0
#define STAGE_SECONDS 40.0        /* the most for any one stage */
#define FEWEST_SECONDS 5.0        /* a stage is not started with less time left */
#define PROBE_SECONDS 10.0        /* for a child that only looks at the machine */
#define LONGEST_CALL_SECONDS 0.25 /* the benchmark omits sizes expected to take longer */

enum {
    STAGES = PATHS + 2
};

struct run {
    struct validation *validation;
    double start;
    int stage;
    double stage_start;
    int log; /* of the processes of this stage */
};

static void clear_log(const struct run *run)
{
    if (ftruncate(run->log, 0) != 0 || lseek(run->log, 0, SEEK_SET) != 0) {
        die(EXIT_FAILURE, "cannot keep the ranks' log: %m");
    }
}

/* Copies the log's first line that has the text. Returns false if there is none. */
static bool find_in_log(const struct run *run, const char *text, struct test_result *test)
{
    static char log[1 << 16];
    ssize_t bytes = pread(run->log, log, sizeof log - 1, 0);
    log[bytes > 0 ? bytes : 0] = '\0';
    char *found = strstr(log, text);
    if (found != NULL) {
        found[strcspn(found, "\n")] = '\0';
        copy_printable(test->cause, sizeof test->cause, found);
    }
    return found != NULL;
}

/* Takes the cause from the log, after the ranks have failed or used up their `seconds`. A stage
 * that timed out with less than the usual time counts as not run. */
static void record_failure(const struct run *run, double seconds, struct test_result *test)
{
    bool was_cut_short = seconds < STAGE_SECONDS && find_in_log(run, PROCESSES_TIMED_OUT, test);
    *test = (struct test_result){.outcome = was_cut_short ? NOT_RUN : FAILED};
    if (!find_in_log(run, "tutti: ", test)) {
        find_in_log(run, "", test);
    }
    mps_restart();
}

static void begin_stage(struct run *run, const char *name)
{
    run->stage_start = tutti_seconds();
    clear_log(run);
    fprintf(stderr, "[%2d/%d, %3.0f s] %-28s", ++run->stage, STAGES, run->stage_start - run->start,
            name);
}

static void end_stage(const struct run *run, struct test_result *test)
{
    test->seconds = tutti_seconds() - run->stage_start;
    fprintf(stderr, test->calls > 0 ? "%s, %d results checked\n" : "%s\n",
            outcome_names[test->outcome], test->calls);
}

static double seconds_allowed(const struct run *run, double end)
{
    double longer_stress = PATHS * fmax(0, run->validation->stress_seconds - USUAL_STRESS_SECONDS);
    return fmin(STAGE_SECONDS, run->start + end + longer_stress - tutti_seconds());
}

static void describe_machine(const void *context, int rank)
{
    struct validation *validation = ((const struct run *)context)->validation;
    struct tutti_error error;
    (void)rank;
    const char *file = tutti_setting_topology_file(&error);
    if (tutti_machine_discover(&validation->machine, file, &error) != TUTTI_OK) {
        memset(&validation->machine, 0, sizeof validation->machine);
    }
}

static void find_baseline(const void *context, int rank)
{
    (void)rank;
    baseline_find(((const struct run *)context)->validation->baseline);
}

static void run_in_child(const struct run *run, void (*body)(const void *context, int rank))
{
    struct process_job job = {
        .ranks = 1, .body = body, .context = run, .seconds = PROBE_SECONDS, .log = run->log};
    processes_run(&run->validation->results.processes, job);
}

/* Returns false if no job can start. */
static bool examine(struct run *run, int seconds, bool finds_baseline)
{
    struct validation *validation = run->validation;
    begin_stage(run, "the machine");
    examine_machine(&validation->findings, seconds);
    run_in_child(run, describe_machine);
    bool starts = bench_probe_gpus(&validation->results, seconds, run->log);
    if (finds_baseline && validation->results.gpus > 0) {
        run_in_child(run, find_baseline);
    }
    int problems = findings_count(&validation->findings, VERDICT_PROBLEM);
    fprintf(stderr, "%d problem%s\n", problems, plural(problems));
    return starts;
}

static void test_path(struct run *run, int index)
{
    struct validation *validation = run->validation;
    const struct path *path = &paths[index];
    struct test_result *test = &validation->tests[index];
    struct path_test path_test = {.path = path,
                                  .result = test,
                                  .results = &validation->results,
                                  .stress_seconds = validation->stress_seconds};
    struct process_job job = {.ranks = validation->options.ranks,
                              .body = path_test_run_rank,
                              .context = &path_test,
                              .seconds = seconds_allowed(run, TESTS_END_SECONDS),
                              .log = run->log};
    enum outcome previous = path->needs_previous ? test[-1].outcome : PASSED;
    begin_stage(run, path->name);
    if ((path->needs_gpu && validation->results.gpus == 0) || previous == NOT_OFFERED) {
        test->outcome = NOT_OFFERED;
    } else if (previous != PASSED || job.seconds < FEWEST_SECONDS) {
        test->outcome = NOT_RUN;
    } else if (!processes_run(&validation->results.processes, job)) {
        record_failure(run, job.seconds, test);
    } else if (path->fallback != NULL && find_in_log(run, path->fallback, test)) {
        test->outcome = path->may_fall_back ? NOT_OFFERED : FAILED;
    }
    end_stage(run, test);
}

static void choose_sizes(struct validation *validation)
{
    struct options *options = &validation->options;
    double most =
        fmin(validation->results.gpus > 0 ? 256 << 20 : 16 << 20,
             fmax(64 << 10, validation->tests[0].bytes_per_second * LONGEST_CALL_SECONDS));
    options->size_count = 0;
    for (size_t size = 1 << 10; (double)size <= most; size *= 4) {
        options->sizes[options->size_count++] = size;
    }
}

/* If the benchmark fails beside NCCL it runs again without, unless the error names Tutti's library.
 */
static void benchmark(struct run *run)
{
    struct validation *validation = run->validation;
    struct options *options = &validation->options;
    struct test_result *test = &validation->benchmark;
    begin_stage(run, "the benchmark");
    choose_sizes(validation);
    for (int libraries = validation->baseline[0] != '\0' ? 2 : 1;
         libraries > 0 && test->outcome != PASSED; libraries--) {
        double seconds = seconds_allowed(run, BENCHMARK_END_SECONDS);
        options->libraries = libraries;
        clear_log(run);
        if (seconds < FEWEST_SECONDS) {
            break;
        }
        if (bench_run(options, &validation->results, seconds, run->log)) {
            test->outcome = PASSED;
            test->calls = validation->results.case_count;
        } else {
            record_failure(run, seconds, test);
        }
        if (strstr(test->cause, options->paths[0]) != NULL) {
            break;
        }
    }
    end_stage(run, test);
}

static void prepare(struct validation *validation)
{
    validation->options = (struct options){
        .ranks = validation->ranks,
        .nodes = 1,
        .libraries = 1,
        .paths = {own_nccl_path(), validation->baseline},
        .collectives = 1U << ALL_REDUCE | 1U << ALL_GATHER | 1U << REDUCE_SCATTER,
        .elements = 1U << BFLOAT16,
        .modes = 1U << (validation->results.gpus > 0 ? IN_GRAPH : EAGER),
        .mps = system("command -v nvidia-cuda-mps-control >/dev/null") == 0,
        .json = true, /* so that the ranks print nothing */
    };
    bench_prepare(&validation->options, &validation->results);
}

static void record_host_and_date(struct validation *validation)
{
    char host[HOST_NAME_MAX + 1] = "";
    time_t now = time(NULL);
    gethostname(host, sizeof host - 1);
    copy_printable(validation->host, sizeof validation->host, host);
    strftime(validation->date, sizeof validation->date, "%FT%TZ", gmtime(&now));
}

void validate_run(struct validation *validation, int check_seconds, bool finds_baseline)
{
    struct run run = {.validation = validation,
                      .start = tutti_seconds(),
                      .log = memfd_create("ranks' log", MFD_CLOEXEC)};
    record_host_and_date(validation);
    if (examine(&run, check_seconds, finds_baseline)) {
        prepare(validation);
        for (int index = 0; index < PATHS; index++) {
            test_path(&run, index);
        }
        benchmark(&run);
    }
    validation->seconds = tutti_seconds() - run.start;
    close(run.log);
}
