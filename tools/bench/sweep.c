/* tutti bench --sweep: times each protocol variant, and chooses the best thresholds. */
#include "tools/bench/sweep.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ONE_HOP,
    TWO_HOPS,
    FIRST_BULK, /* staged or direct; these variants differ in TUTTI_STEP_BYTES */
    VARIANTS = FIRST_BULK + 4
};

/* The values of the three settings in `names`. A size that is too large for the packet buffers is
 * staged or direct, whatever the settings say. */
static const struct {
    const char *title;
    const char *settings[3];
} variants[VARIANTS] = {
    {"one hop", {"1G", "1G", ""}},    {"two hops", {"0", "1G", ""}},
    {"step 32K", {"", "0", "32K"}},   {"step 64K", {"", "0", "64K"}},
    {"step 128K", {"", "0", "128K"}}, {"step 256K", {"", "0", "256K"}},
};

static const char *const names[] = {"TUTTI_ONE_HOP_BYTES", "TUTTI_PACKET_BYTES",
                                    "TUTTI_STEP_BYTES"};

/* Sums of logarithms, over the collectives, types and modes: each case then weighs the same. */
struct scores {
    int sizes;
    double of[VARIANTS][SIZE_LIMIT];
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

static double total(const struct scores *scores, int variant, int first, int end)
{
    double sum = 0;
    for (int size = first; size < end; size++) {
        sum += scores->of[variant][size];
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

/* Packets must be 2% faster to be chosen. A size that is too large for them runs in bulk under the
 * packet variants too, and noise must not make those win. */
static struct choice choose(const struct scores *scores)
{
    struct choice best = {.score = INFINITY};
    for (int bulk = FIRST_BULK; bulk < VARIANTS; bulk++) {
        for (int packets = 0; packets <= scores->sizes; packets++) {
            for (int one_hop = 0; one_hop <= packets; one_hop++) {
                double sum = total(scores, ONE_HOP, 0, one_hop) +
                             total(scores, TWO_HOPS, one_hop, packets) +
                             total(scores, bulk, packets, scores->sizes) + 0.02 * packets;
                if (sum < best.score) {
                    best = (struct choice){
                        .one_hop = one_hop, .packets = packets, .bulk = bulk, .score = sum};
                }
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
    for (int variant = 0; variant < VARIANTS; variant++) {
        printf("%11s", variants[variant].title);
    }
    for (int size = 0; size < scores->sizes; size++) {
        printf("\n%10zu", options->sizes[size]);
        for (int variant = 0; variant < VARIANTS; variant++) {
            printf("%11.2f", exp(scores->of[variant][size]));
        }
    }
    printf("\n\nBest here, for %d ranks and %s:\nexport %s=%zu %s=%zu %s=%s\n", options->ranks,
           options->windows ? "windows" : "ordinary buffers", names[0],
           best.one_hop > 0 ? options->sizes[best.one_hop - 1] : 0, names[1],
           best.packets > 0 ? options->sizes[best.packets - 1] : 0, names[2],
           variants[best.bulk].settings[2]);
}

void sweep(const struct options *options, struct results *results,
           void (*run)(const struct options *options, struct results *results))
{
    static struct scores scores;
    scores.sizes = options->size_count;
    setenv("TUTTI_PROTOCOL", "", 1);
    for (int variant = 0; variant < VARIANTS; variant++) {
        for (size_t setting = 0; setting < sizeof names / sizeof *names; setting++) {
            setenv(names[setting], variants[variant].settings[setting], 1);
        }
        printf("timing: %s\n", variants[variant].title);
        run(options, results);
        score(options, results, scores.of[variant]);
    }
    print(options, &scores);
}
