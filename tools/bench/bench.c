#include "tools/bench/bench.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/machine.h"
#include "tools/bench/measure.h"
#include "tools/bench/report.h"
#include "tools/bench/sweep.h"
#include "tools/cli/support.h"

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number)
{
    interrupted = number;
}

/* This process never starts CUDA itself, since a forked child could not use it then. */
static void run_processes(int count, void (*body)(const struct agenda *, struct board *, int),
                          const struct agenda *agenda, struct board *board)
{
    pid_t children[TUTTI_NODE_RANKS] = {0};
    bool failed = false;
    fflush(NULL);
    for (int rank = 0; rank < count && !failed; rank++) {
        children[rank] = fork();
        if (children[rank] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            signal(SIGINT, SIG_DFL);
            signal(SIGTERM, SIG_DFL);
            body(agenda, board, rank);
            exit(0);
        }
        failed = children[rank] < 0;
    }
    for (int left = count; left > 0 && !failed; left--) {
        int status = 0;
        pid_t ended = interrupted ? -1 : wait(&status);
        for (int rank = 0; rank < count; rank++) {
            if (children[rank] == ended && WIFSIGNALED(status)) {
                fprintf(stderr, "tutti: rank %d died: %s\n", rank, strsignal(WTERMSIG(status)));
            }
            children[rank] = children[rank] == ended ? 0 : children[rank];
        }
        failed = ended < 0 || status != 0;
    }
    for (int rank = 0; rank < count; rank++) {
        if (children[rank] > 0) {
            kill(children[rank], SIGKILL);
            waitpid(children[rank], NULL, 0);
        }
    }
    if (failed) {
        die(EXIT_FAILURE, "the benchmark %s", interrupted ? "was interrupted" : "failed");
    }
}

static void look_at_machine(const struct agenda *agenda, struct board *board, int rank)
{
    (void)agenda;
    (void)rank;
    machine_describe(board);
}

static void run_rank(const struct agenda *agenda, struct board *board, int rank)
{
    char node[16];
    if (agenda->nodes > 1) {
        snprintf(node, sizeof node, "node%d", rank * agenda->nodes / agenda->ranks);
        setenv("NCCL_HOSTID", node, 1);
    }
    measure_rank(agenda, board, rank);
}

static void run_ranks(const struct agenda *agenda, struct board *board)
{
    run_processes(agenda->ranks, run_rank, agenda, board);
}

static void fill_in_defaults(struct agenda *agenda, const struct board *board)
{
    const size_t sizes[] = {1 << 10, 32 << 10, 1 << 20, 16 << 20, 256 << 20};
    if (agenda->ranks == 0) {
        agenda->ranks = board->gpus < 2                  ? 4
                        : board->gpus < TUTTI_NODE_RANKS ? board->gpus
                                                         : TUTTI_NODE_RANKS;
    }
    if (agenda->nodes > agenda->ranks) {
        die(EXIT_USAGE, "--nodes is %d, expected at most the %d ranks", agenda->nodes,
            agenda->ranks);
    }
    if (agenda->size_count == 0 && agenda->sweeps) {
        for (size_t size = board->gpus > 0 ? 1 << 10 : 16; size <= 16 << 20; size *= 2) {
            agenda->sizes[agenda->size_count++] = size;
        }
    } else if (agenda->size_count == 0) {
        memcpy(agenda->sizes, sizes, sizeof sizes);
        agenda->size_count = (int)TUTTI_COUNT(sizes) - (board->gpus == 0);
    }
    if (board->gpus == 0) {
        agenda->modes &= 1U << EAGER;
    }
    if (agenda->modes == 0) {
        die(EXIT_USAGE, "--modes is graph, but the host back end has no graphs");
    }
}

/* Both libraries get the same blocks, and all ranks' blocks fit on a GPU together. */
static void prepare_sharing(struct agenda *agenda, const struct board *board)
{
    int sharers = board->gpus > 0 ? (agenda->ranks + board->gpus - 1) / board->gpus : 1;
    char blocks[16];
    agenda->mps = sharers > 1 && (agenda->mps || getenv("CUDA_MPS_PIPE_DIRECTORY") != NULL);
    if (sharers > 1 && agenda->max_blocks == 0 && getenv("NCCL_MAX_CTAS") == NULL) {
        agenda->max_blocks = (board->processors < 128 ? board->processors : 128) / sharers;
    }
    if (agenda->max_blocks > 0) {
        snprintf(blocks, sizeof blocks, "%d", agenda->max_blocks);
        setenv("NCCL_MAX_CTAS", blocks, 1);
    }
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    if (sharers > 1) {
        setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    }
    if (agenda->mps && getenv("CUDA_MPS_PIPE_DIRECTORY") == NULL) {
        mps_start();
    } else if (sharers > 1 && !agenda->mps) {
        fputs("tutti: ranks take turns on one GPU, so the times mean little without --mps\n",
              stderr);
    }
}

int bench_command(int argc, char **argv)
{
    struct agenda agenda = agenda_parse(argc, argv);
    struct sigaction action = {.sa_handler = note_interrupt};
    struct board *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED) {
        die(EXIT_FAILURE, "cannot map memory for the results: %m");
    }
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    run_processes(1, look_at_machine, &agenda, board);
    fill_in_defaults(&agenda, board);
    prepare_sharing(&agenda, board);
    agenda_list_cases(&agenda, board);
    if (agenda.sweeps) {
        sweep(&agenda, board, run_ranks);
    } else {
        run_ranks(&agenda, board);
    }
    if (agenda.json) {
        report_json(&agenda, board);
    } else {
        puts("\nEvery result was checked, and is right.");
    }
    return 0;
}
