/* Prints the benchmark's results. */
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

static void print_library(const struct options *options, const struct results *results, int index)
{
    int version = results->versions[index];
    if (index == 0) {
        printf("Tutti " TUTTI_VERSION);
    } else {
        printf("other: %s, version %d.%d.%d", options->paths[index], version / 10000,
               version / 100 % 100, version % 100);
    }
    printf(": init and first call %.0f ms", results->init_milliseconds[index]);
    if (options->splits) {
        printf(", split and first call %.1f ms", results->split_milliseconds[index]);
    }
    printf(results->gpus > 0 ? ", %.0f MiB of GPU memory a rank\n" : "\n",
           results->gpu_mebibytes[index]);
}

void report_heading(const struct options *options, const struct results *results)
{
    const char *blocks = getenv("NCCL_MAX_CTAS");
    printf("%d ranks ", options->ranks);
    if (options->nodes > 1) {
        printf("as %d nodes ", options->nodes);
    }
    printf("on ");
    if (results->gpus > 0) {
        printf("%d x ", results->gpus < options->ranks ? results->gpus : options->ranks);
    }
    printf("%s%s, %s%s%s\n", results->device, options->mps ? " under MPS" : "",
           options->windows ? "windows" : "ordinary buffers",
           blocks != NULL ? ", NCCL_MAX_CTAS=" : "", blocks != NULL ? blocks : "");
    for (int index = 0; index < options->libraries; index++) {
        print_library(options, results, index);
    }
    if (results->copy_gb_per_second > 0) {
        printf("A plain copy by one rank reads and writes %.0f GB/s together.\n",
               results->copy_gb_per_second);
    }
    printf("\n%-15s%-9s%10s", "collective", "type", "bytes");
    for (int mode = 0; mode < MODES; mode++) {
        if (options->modes >> mode & 1) {
            printf(" |%7s us%9s", mode_names[mode], "bus GB/s");
            fputs(options->libraries > 1 ? "  other us  ratio" : "", stdout);
        }
    }
    putchar('\n');
}

void report_row(const struct options *options, const struct bench_case *call)
{
    printf("%-15s%-9s%10zu", collective_names[call->collective], element_names[call->element],
           call->bytes);
    for (int mode = 0; mode < MODES; mode++) {
        double ours = call->microseconds[0][mode];
        double theirs = call->microseconds[1][mode];
        if (options->modes >> mode & 1) {
            printf(" |%10.2f%9.2f", ours, bus_bandwidth(call, options->ranks, ours));
            if (options->libraries > 1) {
                printf("%10.2f%6.2fx", theirs, theirs / ours);
            }
        }
    }
    putchar('\n');
    fflush(stdout);
}

static void print_json_result(FILE *file, const struct options *options,
                              const struct bench_case *call, int mode)
{
    double ours = call->microseconds[0][mode];
    double theirs = call->microseconds[1][mode];
    fprintf(file,
            "    {\"collective\": \"%s\", \"type\": \"%s\", \"bytes\": %zu, \"mode\": \"%s\", "
            "\"microseconds\": %.3f, \"bus_gb_per_second\": %.3f",
            collective_names[call->collective], element_names[call->element], call->bytes,
            mode_names[mode], ours, bus_bandwidth(call, options->ranks, ours));
    if (options->libraries > 1) {
        fprintf(file, ", \"other_microseconds\": %.3f, \"ratio\": %.3f", theirs, theirs / ours);
    }
    fputc('}', file);
}

void report_json(FILE *file, const struct options *options, const struct results *results)
{
    const char *blocks = getenv("NCCL_MAX_CTAS");
    const char *separator = "\n";
    fprintf(file, "{\n  \"version\": 1,\n  \"device\": ");
    print_json_string(file, results->device);
    fprintf(file,
            ",\n  \"gpus\": %d,\n  \"ranks\": %d,\n  \"mps\": %s,\n  \"windows\": %s,\n"
            "  \"offset\": %zu,\n  \"max_blocks\": ",
            results->gpus, options->ranks, options->mps ? "true" : "false",
            options->windows ? "true" : "false", options->offset);
    fprintf(file, blocks != NULL ? "%ld" : "null", blocks != NULL ? strtol(blocks, NULL, 10) : 0);
    fprintf(file, ",\n  \"nodes\": %d", options->nodes);
    if (results->copy_gb_per_second > 0) {
        fprintf(file, ",\n  \"copy_gb_per_second\": %.1f", results->copy_gb_per_second);
    }
    fprintf(file, ",\n  \"libraries\": [");
    for (int index = 0; index < options->libraries; index++) {
        fprintf(file, "%s\n    {\"path\": ", index > 0 ? "," : "");
        print_json_string(file, options->paths[index]);
        if (options->splits) {
            fprintf(file, ", \"split_milliseconds\": %.1f", results->split_milliseconds[index]);
        }
        fprintf(file,
                ", \"nccl_version\": %d, \"init_milliseconds\": %.1f, \"gpu_mebibytes\": %.1f}",
                results->versions[index], results->init_milliseconds[index],
                results->gpu_mebibytes[index]);
    }
    fprintf(file, "\n  ],\n  \"results\": [");
    for (int index = 0; index < results->case_count * MODES; index++) {
        if (options->modes >> index % MODES & 1) {
            fputs(separator, file);
            print_json_result(file, options, &results->cases[index / MODES], index % MODES);
            separator = ",\n";
        }
    }
    fputs("\n  ]\n}\n", file);
}
