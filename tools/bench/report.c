#include "tools/bench/report.h"

#include <stdlib.h>

#include "tools/common/support.h"

double bus_bandwidth(const struct bench_case *call, int ranks, double microseconds)
{
    double others = (ranks - 1.0) / ranks;
    double factor = call->collective == ALL_REDUCE   ? 2 * others
                    : is_piecewise(call->collective) ? others
                                                     : 1;
    return factor * (double)call->bytes / microseconds / 1e3;
}

static void print_library(const struct agenda *agenda, const struct board *board, int index)
{
    int version = board->versions[index];
    if (index == 0) {
        printf("Tutti " TUTTI_VERSION);
    } else {
        printf("other: %s, version %d.%d.%d", agenda->paths[index], version / 10000,
               version / 100 % 100, version % 100);
    }
    printf(": init and first call %.0f ms", board->init_milliseconds[index]);
    if (agenda->splits) {
        printf(", split and first call %.1f ms", board->split_milliseconds[index]);
    }
    printf(board->gpus > 0 ? ", %.0f MiB of GPU memory a rank\n" : "\n",
           board->gpu_mebibytes[index]);
}

void report_heading(const struct agenda *agenda, const struct board *board)
{
    const char *blocks = getenv("NCCL_MAX_CTAS");
    printf("%d ranks ", agenda->ranks);
    if (agenda->nodes > 1) {
        printf("as %d nodes ", agenda->nodes);
    }
    printf("on ");
    if (board->gpus > 0) {
        printf("%d x ", board->gpus < agenda->ranks ? board->gpus : agenda->ranks);
    }
    printf("%s%s, %s%s%s\n", board->device, agenda->mps ? " under MPS" : "",
           agenda->windows ? "windows" : "ordinary buffers",
           blocks != NULL ? ", NCCL_MAX_CTAS=" : "", blocks != NULL ? blocks : "");
    for (int index = 0; index < agenda->libraries; index++) {
        print_library(agenda, board, index);
    }
    if (board->copy_gb_per_second > 0) {
        printf("A plain copy by one rank reads and writes %.0f GB/s together.\n",
               board->copy_gb_per_second);
    }
    printf("\n%-15s%-9s%10s", "collective", "type", "bytes");
    for (int mode = 0; mode < MODES; mode++) {
        if (agenda->modes >> mode & 1) {
            printf(" |%7s us%9s", mode_names[mode], "bus GB/s");
            fputs(agenda->libraries > 1 ? "  other us  ratio" : "", stdout);
        }
    }
    putchar('\n');
}

void report_row(const struct agenda *agenda, const struct bench_case *call)
{
    printf("%-15s%-9s%10zu", collective_names[call->collective], element_names[call->element],
           call->bytes);
    for (int mode = 0; mode < MODES; mode++) {
        double ours = call->microseconds[0][mode];
        double theirs = call->microseconds[1][mode];
        if (agenda->modes >> mode & 1) {
            printf(" |%10.2f%9.2f", ours, bus_bandwidth(call, agenda->ranks, ours));
            if (agenda->libraries > 1) {
                printf("%10.2f%6.2fx", theirs, theirs / ours);
            }
        }
    }
    putchar('\n');
    fflush(stdout);
}

static void print_json_result(FILE *file, const struct agenda *agenda,
                              const struct bench_case *call, int mode)
{
    double ours = call->microseconds[0][mode];
    double theirs = call->microseconds[1][mode];
    fprintf(file,
            "    {\"collective\": \"%s\", \"type\": \"%s\", \"bytes\": %zu, \"mode\": \"%s\", "
            "\"microseconds\": %.3f, \"bus_gb_per_second\": %.3f",
            collective_names[call->collective], element_names[call->element], call->bytes,
            mode_names[mode], ours, bus_bandwidth(call, agenda->ranks, ours));
    if (agenda->libraries > 1) {
        fprintf(file, ", \"other_microseconds\": %.3f, \"ratio\": %.3f", theirs, theirs / ours);
    }
    fputc('}', file);
}

void report_json(FILE *file, const struct agenda *agenda, const struct board *board)
{
    const char *blocks = getenv("NCCL_MAX_CTAS");
    const char *separator = "\n";
    fprintf(file, "{\n  \"version\": 1,\n  \"device\": ");
    print_json_string(file, board->device);
    fprintf(file,
            ",\n  \"gpus\": %d,\n  \"ranks\": %d,\n  \"mps\": %s,\n  \"windows\": %s,\n"
            "  \"offset\": %zu,\n  \"max_blocks\": ",
            board->gpus, agenda->ranks, agenda->mps ? "true" : "false",
            agenda->windows ? "true" : "false", agenda->offset);
    fprintf(file, blocks != NULL ? "%ld" : "null", blocks != NULL ? strtol(blocks, NULL, 10) : 0);
    fprintf(file, ",\n  \"nodes\": %d", agenda->nodes);
    if (board->copy_gb_per_second > 0) {
        fprintf(file, ",\n  \"copy_gb_per_second\": %.1f", board->copy_gb_per_second);
    }
    fprintf(file, ",\n  \"libraries\": [");
    for (int index = 0; index < agenda->libraries; index++) {
        fprintf(file, "%s\n    {\"path\": ", index > 0 ? "," : "");
        print_json_string(file, agenda->paths[index]);
        if (agenda->splits) {
            fprintf(file, ", \"split_milliseconds\": %.1f", board->split_milliseconds[index]);
        }
        fprintf(
            file, ", \"nccl_version\": %d, \"init_milliseconds\": %.1f, \"gpu_mebibytes\": %.1f}",
            board->versions[index], board->init_milliseconds[index], board->gpu_mebibytes[index]);
    }
    fprintf(file, "\n  ],\n  \"results\": [");
    for (int index = 0; index < board->case_count * MODES; index++) {
        if (agenda->modes >> index % MODES & 1) {
            fputs(separator, file);
            print_json_result(file, agenda, &board->cases[index / MODES], index % MODES);
            separator = ",\n";
        }
    }
    fputs("\n  ]\n}\n", file);
}
