/*
 * A set of a communicator's ranks, and how messages name ranks. These are plain values, and any
 * thread may call.
 */
#pragma once

#include <stdbool.h>

#include "tutti.h"

/* A rank's process, as messages name it. */
struct tutti_process {
    int32_t pid;
    char host[68];
};

struct tutti_process tutti_this_process(void);

/* How a rank identifies itself to a peer in the mesh, or to a hub. */
struct tutti_record {
    uint32_t rank;
    uint32_t ranks;
    struct tutti_process process;
};

/* For printf: the rank, its pid and its host. The host need not end with a zero. */
#define TUTTI_RANK_FORMAT "rank %d (pid %d on %.64s)"

enum {
    TUTTI_RANK_WORDS = TUTTI_MAX_RANKS / 64
};

struct tutti_ranks {
    uint64_t bits[TUTTI_RANK_WORDS];
};

static inline void tutti_ranks_add(struct tutti_ranks *ranks, int rank)
{
    ranks->bits[rank / 64] |= (uint64_t)1 << rank % 64;
}

static inline bool tutti_ranks_have(const struct tutti_ranks *ranks, int rank)
{
    return (ranks->bits[rank / 64] >> rank % 64 & 1) != 0;
}

/* The lowest member from `rank` on, or -1. */
int tutti_ranks_next(const struct tutti_ranks *ranks, int rank);

/* Such as "1, 4 to 7". */
void tutti_ranks_describe(const struct tutti_ranks *ranks, char *text, size_t capacity);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_FOR_RANKS(rank, ranks) \
    for (int rank = tutti_ranks_next(ranks, 0); rank >= 0; rank = tutti_ranks_next(ranks, rank + 1))
// NOLINTEND(bugprone-macro-parentheses)
