/*
 * What a rank shows of itself, for each communicator. It lies in a memory file, which others of the
 * same user can read through /proc even while the process is stopped. They may see it half updated.
 */
#pragma once

#include "base/error.h"
#include "base/ranks.h"
#include "kernels/layout.h"

enum {
    TUTTI_LOGBOOK_VERSION = 1
};

/* A call that has waited for more than a moment. */
struct tutti_wait {
    struct tutti_pair signature; /* zero for messages and signals */
    uint64_t number;
    double seconds; /* 0 if there is no such call */
    struct tutti_ranks awaited;
};

struct tutti_logbook {
    uint32_t version; /* 0 during init, and after the end */
    int32_t process;
    uint64_t communicator;
    int32_t rank;
    int32_t ranks;
    char host[72];

    /* Kept by whoever issues a call. One that is captured counts once, however often it runs. */
    struct tutti_pair latest;
    uint64_t collectives;
    uint64_t others; /* messages, one-sided calls and overlaps */
    uint64_t bytes;  /* of each call's larger buffer */

    /* Kept by the sentry. */
    double heartbeat; /* by tutti_seconds */
    double age;       /* of the heartbeat, when a copy was made */
    double quiet;     /* seconds since the latest call */
    double waited;
    struct tutti_wait wait;
    uint64_t elsewhere; /* another communicator that the process waits in, or 0 */
    struct tutti_error failure;
    uint64_t finished; /* collectives. On a GPU it is brought up to date only on request: */
    uint64_t answered;
    uint64_t asked; /* a reader changes this, and waits for `answered` to follow */
};

/* Only tutti_logbook_destroy may close the descriptor. */
TUTTI_MUST_CHECK tutti_status tutti_logbook_create(struct tutti_logbook **logbook, int *descriptor,
                                                   struct tutti_error *error);
void tutti_logbook_destroy(struct tutti_logbook *logbook, int descriptor);

/* Calls `take` with each of the process's logbooks, open for as long as that runs. Returns false,
 * with errno set, if the process is not there or is another user's. */
bool tutti_logbooks_of(int process, void (*take)(void *context, int descriptor), void *context);

/* Makes a copy that has come from another process safe to use. False if it is of no use. */
bool tutti_logbook_vet(struct tutti_logbook *copy);

bool tutti_logbook_read(int descriptor, struct tutti_logbook *copy);

/* Whether its process has not run for a while. */
bool tutti_logbook_is_stopped(const struct tutti_logbook *logbook);

/* Whether it is running and waits, so that it is not to blame if others wait for it. */
bool tutti_logbook_is_waiting(const struct tutti_logbook *logbook);

/* Such as "rank 3 (pid 77 on HOST) is stopped, and last called barrier(0 bytes) 61 s ago". */
void tutti_logbook_describe(const struct tutti_logbook *logbook, char *text, size_t capacity);
