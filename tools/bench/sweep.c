#include "tools/bench/sweep.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ONE_HOP,
    TWO_HOPS,
    FIRST_BULK, /* the rest differ in their steps */
    WAYS = FIRST_BULK + 4
};

/* A size that packets have no room for goes in bulk whatever the settings say. */
static const struct {
    const char *title;
    const char *settings[3];
} ways[WAYS] = {
    {"one hop", {"1G", "1G", ""}},    {"two hops", {"0", "1G", ""}},
    {"step 32K", {"", "0", "32K"}},   {"step 64K", {"", "0", "64K"}},
    {"step 128K", {"", "0", "128K"}}, {"step 256K", {"", "0", "256K"}},
};

static const char *const names[] = {"TUTTI_ONE_HOP_BYTES", "TUTTI_PACKET_BYTES",
                                    "TUTTI_STEP_BYTES"};

/* Sums of logarithms, over the collectives, types and modes: each case then weighs the same. */
struct scores {
    int sizes;
    double of[WAYS][SIZE_LIMIT];
};

static void score(const struct options *options, const struct results *results, double *sums)
{
    int terms = results->case_count / options->size_count * __builtin_popcount(options->modes);
    for (int index = 0; index < results->case_count * MODES; index++) {
        if (options->modes >> index % MODES & 1) {
            sums[index / MODES % options->size_count] +=
                log(results->cases[index / MODES].microseconds[0][index % MODES]) / terms;
        }
    }
}

static double total(const struct scores *scores, int way, int first, int end)
{
    double sum = 0;
    for (int size = first; size < end; size++) {
        sum += scores->of[way][size];
    }
    return sum;
}

/* The sizes before `one_hop` go in one hop, those before `packets` in two, and the rest in bulk. */
struct choice {
    int one_hop;
    int packets;
    int bulk;
    double score;
};

/* Packets must be 2% faster, since beyond their room they are bulk under another name. */
static struct choice choose(const struct scores *scores)
{
    struct choice best = {.score = INFINITY};
    for (int bulk = FIRST_BULK; bulk < WAYS; bulk++) {
        for (int packets = 0; packets <= scores->sizes; packets++) {
            for (int one_hop = 0; one_hop <= packets; one_hop++) {
                double sum = total(scores, ONE_HOP, 0, one_hop) +
                             total(scores, TWO_HOPS, one_hop, packets) +
                             total(scores, bulk, packets, scores->sizes) + 0.02 * packets;
                best = sum < best.score ? (struct choice){one_hop, packets, bulk, sum} : best;
            }
        }
    }
    return best;
}

static void print(const struct options *options, const struct scores *scores)
{
    struct choice best = choose(scores);
    printf("\nMicroseconds a call, as the geometric mean of the cases of each size.\n%10s",
           "bytes");
    for (int way = 0; way < WAYS; way++) {
        printf("%11s", ways[way].title);
    }
    for (int size = 0; size < scores->sizes; size++) {
        printf("\n%10zu", options->sizes[size]);
        for (int way = 0; way < WAYS; way++) {
            printf("%11.2f", exp(scores->of[way][size]));
        }
    }
    printf("\n\nBest here, for %d ranks and %s:\nexport %s=%zu %s=%zu %s=%s\n", options->ranks,
           options->windows ? "windows" : "ordinary buffers", names[0],
           best.one_hop > 0 ? options->sizes[best.one_hop - 1] : 0, names[1],
           best.packets > 0 ? options->sizes[best.packets - 1] : 0, names[2],
           ways[best.bulk].settings[2]);
}

void sweep(const struct options *options, struct results *results,
           void (*run)(const struct options *options, struct results *results))
{
    static struct scores scores;
    scores.sizes = options->size_count;
    setenv("TUTTI_PROTOCOL", "", 1);
    for (int way = 0; way < WAYS; way++) {
        for (size_t setting = 0; setting < sizeof names / sizeof *names; setting++) {
            setenv(names[setting], ways[way].settings[setting], 1);
        }
        printf("timing: %s\n", ways[way].title);
        run(options, results);
        score(options, results, scores.of[way]);
    }
    print(options, &scores);
}
