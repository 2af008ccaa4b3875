#include "tools/proof/proof.h"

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
#include "tools/proof/rival.h"
#include "tools/proof/verdict.h"

/* With the ending of hung processes and of MPS, the whole stays under five minutes. */
#define TRIALS_END_SECONDS 215.0
#define BENCHMARK_END_SECONDS 270.0
#define STAGE_SECONDS 40.0        /* the most for any one stage */
#define FEWEST_SECONDS 5.0        /* that a stage is started with */
#define LONGEST_CALL_SECONDS 0.25 /* of the benchmark, as far as it can be foreseen */

enum {
    STAGES = PATHS + 2
};

struct run {
    struct proof *proof;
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
static bool find_in_log(const struct run *run, const char *text, struct trial *trial)
{
    static char log[1 << 16];
    ssize_t bytes = pread(run->log, log, sizeof log - 1, 0);
    log[bytes > 0 ? bytes : 0] = '\0';
    char *found = strstr(log, text);
    if (found != NULL) {
        found[strcspn(found, "\n")] = '\0';
        copy_printable(trial->cause, sizeof trial->cause, found);
    }
    return found != NULL;
}

/* For ranks that had that many seconds, and have not ended well. */
static void blame(const struct run *run, double seconds, struct trial *trial)
{
    bool was_cut_short = seconds < STAGE_SECONDS && find_in_log(run, CREW_IS_LATE, trial);
    *trial = (struct trial){.outcome = was_cut_short ? NOT_RUN : FAILED};
    if (!find_in_log(run, "tutti: ", trial)) {
        find_in_log(run, "", trial);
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

static void end_stage(const struct run *run, struct trial *trial)
{
    trial->seconds = tutti_seconds() - run->stage_start;
    fprintf(stderr, trial->calls > 0 ? "%s, %d results checked\n" : "%s\n",
            outcome_names[trial->outcome], trial->calls);
}

static double allowance(const struct run *run, double end)
{
    double longer_stress = PATHS * fmax(0, run->proof->stress_seconds - USUAL_STRESS_SECONDS);
    return fmin(STAGE_SECONDS, run->start + end + longer_stress - tutti_seconds());
}

static void describe_machine(const void *context, int rank)
{
    struct proof *proof = ((const struct run *)context)->proof;
    struct tutti_error error;
    (void)rank;
    if (tutti_machine_discover(&proof->machine, tutti_setting_text(TUTTI_SET_TOPOLOGY_FILE),
                               &error) != TUTTI_OK) {
        memset(&proof->machine, 0, sizeof proof->machine);
    }
}

static void find_rival(const void *context, int rank)
{
    (void)rank;
    rival_find(((const struct run *)context)->proof->rival);
}

static void run_alone(const struct run *run, void (*body)(const void *context, int rank))
{
    crew_run(&run->proof->board.crew,
             (struct crew_job){1, body, run, 2 * FEWEST_SECONDS, run->log});
}

/* Returns false if no job can start. */
static bool examine(struct run *run, int seconds, bool finds_rival)
{
    struct proof *proof = run->proof;
    begin_stage(run, "the machine");
    examine_machine(&proof->findings, seconds);
    run_alone(run, describe_machine);
    bool starts = bench_survey(&proof->board, seconds, run->log);
    if (finds_rival && proof->board.gpus > 0) {
        run_alone(run, find_rival);
    }
    int problems = findings_count(&proof->findings, VERDICT_PROBLEM);
    fprintf(stderr, "%d problem%s\n", problems, plural(problems));
    return starts;
}

static void try_path(struct run *run, int index)
{
    struct proof *proof = run->proof;
    const struct path *path = &paths[index];
    struct trial *trial = &proof->trials[index];
    struct trial_order order = {path, trial, &proof->board, proof->stress_seconds};
    struct crew_job job = {proof->agenda.ranks, trial_rank, &order,
                           allowance(run, TRIALS_END_SECONDS), run->log};
    enum outcome footing = path->needs_previous ? trial[-1].outcome : PASSED;
    begin_stage(run, path->name);
    if ((path->needs_gpu && proof->board.gpus == 0) || footing == NOT_OFFERED) {
        trial->outcome = NOT_OFFERED;
    } else if (footing != PASSED || job.seconds < FEWEST_SECONDS) {
        trial->outcome = NOT_RUN;
    } else if (!crew_run(&proof->board.crew, job)) {
        blame(run, job.seconds, trial);
    } else if (path->fallback != NULL && find_in_log(run, path->fallback, trial)) {
        trial->outcome = path->may_fall_back ? NOT_OFFERED : FAILED;
    }
    end_stage(run, trial);
}

static void choose_sizes(struct proof *proof)
{
    struct agenda *agenda = &proof->agenda;
    double most = fmin(proof->board.gpus > 0 ? 256 << 20 : 16 << 20,
                       fmax(64 << 10, proof->trials[0].bytes_per_second * LONGEST_CALL_SECONDS));
    agenda->size_count = 0;
    for (size_t size = 1 << 10; (double)size <= most; size *= 4) {
        agenda->sizes[agenda->size_count++] = size;
    }
}

/* If it fails beside NCCL it is tried alone, unless Tutti was seen to be at fault. */
static void benchmark(struct run *run)
{
    struct proof *proof = run->proof;
    struct agenda *agenda = &proof->agenda;
    struct trial *trial = &proof->benchmark;
    begin_stage(run, "the benchmark");
    choose_sizes(proof);
    for (int libraries = proof->rival[0] != '\0' ? 2 : 1; libraries > 0 && trial->outcome != PASSED;
         libraries--) {
        double seconds = allowance(run, BENCHMARK_END_SECONDS);
        agenda->libraries = libraries;
        clear_log(run);
        if (seconds < FEWEST_SECONDS) {
            break;
        }
        if (bench_run(agenda, &proof->board, seconds, run->log)) {
            trial->outcome = PASSED;
            trial->calls = proof->board.case_count;
        } else {
            blame(run, seconds, trial);
        }
        if (strstr(trial->cause, agenda->paths[0]) != NULL) {
            break;
        }
    }
    end_stage(run, trial);
}

static void prepare(struct proof *proof)
{
    proof->agenda = (struct agenda){
        proof->ranks,
        .nodes = 1,
        .libraries = 1,
        .paths = {own_nccl_path(), proof->rival},
        .collectives = 1U << ALL_REDUCE | 1U << ALL_GATHER | 1U << REDUCE_SCATTER,
        .elements = 1U << BFLOAT16,
        .modes = 1U << (proof->board.gpus > 0 ? IN_GRAPH : EAGER),
        .mps = system("command -v nvidia-cuda-mps-control >/dev/null") == 0,
        .json = true, /* so that the ranks print nothing */
    };
    bench_prepare(&proof->agenda, &proof->board);
}

static void note_time_and_place(struct proof *proof)
{
    char host[HOST_NAME_MAX + 1] = "";
    time_t now = time(NULL);
    gethostname(host, sizeof host - 1);
    copy_printable(proof->host, sizeof proof->host, host);
    strftime(proof->date, sizeof proof->date, "%FT%TZ", gmtime(&now));
}

void proof_run(struct proof *proof, int check_seconds, bool finds_rival)
{
    struct run run = {proof, tutti_seconds(), .log = memfd_create("ranks' log", MFD_CLOEXEC)};
    note_time_and_place(proof);
    if (examine(&run, check_seconds, finds_rival)) {
        prepare(proof);
        for (int index = 0; index < PATHS; index++) {
            try_path(&run, index);
        }
        benchmark(&run);
    }
    proof->seconds = tutti_seconds() - run.start;
    close(run.log);
}
