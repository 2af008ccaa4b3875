/*
 * What the host and the kernels agree on for one-sided calls and overlaps.
 *
 * An overlap must leave every multiprocessor to the computation, so its streams wait in the GPU's
 * front end, for bits of a word. Those words, the gates, lie in shared host memory, where a plain
 * store can end a wait. No value depends on the call's number, so graphs can replay.
 */
#pragma once

#include "kernels/abi/dev_comm.h"

enum {
    TUTTI_CHUNK_LIMIT = 31 /* that a rank gets from all its peers in one collective */
};

/* The bits of a gate. The sender sets one for each chunk, and all with the last. The receiver
 * leaves only FREE when it has no more use for them. The host of either end can force its own wait.
 */
#define TUTTI_FLAG_FREE ((uint64_t)1 << TUTTI_CHUNK_LIMIT)
#define TUTTI_FLAG_FULL (TUTTI_FLAG_FREE - 1)
#define TUTTI_FLAG_FORCED_BY_RECEIVER ((uint64_t)1 << 32)
#define TUTTI_FLAG_FORCED_BY_SENDER ((uint64_t)1 << 40)

/* One rank's words of an overlap. They are mapped by themselves, so they fill a page of any size.
 */
struct tutti_engine_flags {
    uint64_t by_sender[TUTTI_NODE_RANKS]; /* by sender */
    struct tutti_pair signature;          /* of the rank's latest collective */
    uint64_t ended;                       /* its collectives so far */
    uint64_t idle_after; /* the same, but 0 from the moment that it begins another */
    uint64_t quit;       /* set before it forces any gate for a failure of its own */
} __attribute__((aligned(65536)));

/* The kernels' arguments. */

struct tutti_copy_sum {
    const char *sources[TUTTI_NODE_RANKS]; /* summed in order; a single one is copied */
    char *target;
    uint64_t bytes;
    uint32_t count;
    uint32_t type;
};

struct tutti_signalling {
    uint32_t peer;
    uint32_t signal;
    uint32_t count;
    uint32_t sends;
};

struct tutti_overlap_check {
    struct tutti_engine_flags *engine_flags; /* of all ranks */
    uint64_t first_sequence;                 /* what the host counts collectives from */
    struct tutti_message results[2];
};
