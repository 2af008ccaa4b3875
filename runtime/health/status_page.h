/*
 * What a rank shows of itself, for each communicator. It lies in a memory file, which others of the
 * same user can read through /proc even while the process is stopped. They may see it half updated.
 */
#pragma once

#include "base/error.h"
#include "base/ranks.h"
#include "kernels/abi/dev_comm.h"

enum {
    TUTTI_STATUS_PAGE_VERSION = 2
};

/* A call that has waited for more than a moment. */
struct tutti_wait {
    struct tutti_pair signature; /* zero for messages and signals */
    uint64_t number;
    double seconds; /* 0 if there is no such call */
    struct tutti_ranks awaited;
};

struct tutti_status_page {
    uint32_t version; /* 0 during init, and after the end */
    int32_t rank;
    int32_t ranks;
    struct tutti_process process;
    uint64_t communicator;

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

/* Only tutti_status_page_destroy may close the descriptor. */
TUTTI_MUST_CHECK tutti_status tutti_status_page_create(struct tutti_status_page **page,
                                                       int *descriptor, struct tutti_error *error);
void tutti_status_page_destroy(struct tutti_status_page *page, int descriptor);

/* Calls `take` with each of the process's logbooks, open for as long as that runs. Returns false,
 * with errno set, if the process is not there or is another user's. */
bool tutti_status_pages_of(int process, void (*take)(void *context, int descriptor), void *context);

/* Makes a copy that has come from another process safe to use. False if it is of no use. */
bool tutti_status_page_sanitize(struct tutti_status_page *copy);

bool tutti_status_page_read(int descriptor, struct tutti_status_page *copy);

/* Whether its process has not run for a while. */
bool tutti_status_page_is_stopped(const struct tutti_status_page *page);

/* Whether it is running and waits, so that it is not to blame if others wait for it. */
bool tutti_status_page_is_waiting(const struct tutti_status_page *page);

/* Such as "rank 3 (pid 77 on HOST) is stopped, and last called barrier(0 bytes) 61 s ago". */
void tutti_status_page_describe(const struct tutti_status_page *page, char *text, size_t capacity);
