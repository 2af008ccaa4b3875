#include "tools/bench/bench.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/bench/backend.h"
#include "tools/bench/measure.h"
#include "tools/bench/report.h"
#include "tools/bench/sweep.h"
#include "tools/common/mps.h"
#include "tools/common/support.h"

struct run {
    const struct agenda *agenda;
    struct board *board;
};

static void look_at_machine(const void *run, int rank)
{
    (void)rank;
    backend_describe(((const struct run *)run)->board);
}

bool bench_survey(struct board *board, double seconds, int log)
{
    return crew_run(&board->crew, (struct crew_job){1, look_at_machine, &(struct run){NULL, board},
                                                    seconds, log});
}

static void run_rank(const void *context, int rank)
{
    const struct run *run = context;
    const struct agenda *agenda = run->agenda;
    char node[16];
    if (agenda->nodes > 1) {
        snprintf(node, sizeof node, "node%d", rank * agenda->nodes / agenda->ranks);
        setenv("NCCL_HOSTID", node, 1);
    }
    measure_rank(agenda, run->board, rank);
}

bool bench_run(const struct agenda *agenda, struct board *board, double seconds, int log)
{
    agenda_list_cases(agenda, board);
    return crew_run(&board->crew, (struct crew_job){agenda->ranks, run_rank,
                                                    &(struct run){agenda, board}, seconds, log});
}

static void require(bool succeeded)
{
    if (!succeeded) {
        die(EXIT_FAILURE, "the benchmark failed");
    }
}

static void run_ranks(const struct agenda *agenda, struct board *board)
{
    require(bench_run(agenda, board, INFINITY, STDERR_FILENO));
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

void bench_prepare(struct agenda *agenda, const struct board *board)
{
    fill_in_defaults(agenda, board);
    prepare_sharing(agenda, board);
}

int bench_command(int argc, char **argv)
{
    struct agenda agenda = agenda_parse(argc, argv);
    struct board *board = allocate_shared(sizeof *board);
    require(bench_survey(board, INFINITY, STDERR_FILENO));
    bench_prepare(&agenda, board);
    if (agenda.sweeps) {
        sweep(&agenda, board, run_ranks);
    } else {
        run_ranks(&agenda, board);
    }
    if (agenda.json) {
        report_json(stdout, &agenda, board);
    } else {
        puts("\nEvery result was checked, and is right.");
    }
    return 0;
}
