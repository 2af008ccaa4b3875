/* What a rank shows of itself for each communicator. The page is in a memory file, which the same
 * user's processes can read through /proc even while the rank is stopped. They take no lock, so
 * they may see it half updated. The communicator's health owns it. */
#pragma once

#include "base/error.h"
#include "base/ranks.h"
#include "runtime/plan/request.h"

enum {
    TUTTI_STATUS_PAGE_VERSION = 3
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

    /* Written by whoever issues a call. A captured call counts once, however often it runs. */
    struct tutti_pair latest;
    uint64_t collectives;
    uint64_t others; /* messages, one-sided calls and overlaps */
    uint64_t bytes;  /* of each call's larger buffer */

    /* Written by the watchdog. */
    double heartbeat; /* by tutti_seconds */
    double age;       /* of the heartbeat, when a copy was made */
    double quiet;     /* seconds since the latest call */
    double waited;
    struct tutti_wait wait;
    uint64_t elsewhere; /* another communicator that the process waits in, or 0 */
    struct tutti_error failure;

    /* On a GPU the next two are fetched only on request. A reader raises `asked`, and waits until
     * `answered` has caught up. */
    struct tutti_traffic traffic;
    uint64_t finished;
    uint64_t answered;
    uint64_t asked;
};

/* Only tutti_status_page_destroy may close the descriptor. */
TUTTI_MUST_CHECK tutti_status tutti_status_page_create(struct tutti_status_page **page,
                                                       int *descriptor, struct tutti_error *error);
void tutti_status_page_destroy(struct tutti_status_page *page, int descriptor);

/* Counts a call, under the queue's lock. */
void tutti_status_page_log(struct tutti_status_page *page, const struct tutti_request *request);

/* Calls `take` with each page of the process, which is open only during that call. Returns false,
 * with errno set, if the process is not there or is another user's. */
bool tutti_status_pages_of(int process, void (*take)(void *context, int descriptor), void *context);

/* Sets `asked` in a page that tutti_status_pages_of has opened. */
void tutti_status_page_ask(int descriptor, uint64_t request);

/* Makes a copy that has come from another process safe to use. False if it is of no use. */
bool tutti_status_page_sanitize(struct tutti_status_page *copy);

bool tutti_status_page_read(int descriptor, struct tutti_status_page *copy);

/* Whether its process has not run for a while. */
bool tutti_status_page_is_stopped(const struct tutti_status_page *page);

/* Whether it is running and waits, so that it is not to blame if others wait for it. */
bool tutti_status_page_is_waiting(const struct tutti_status_page *page);

/* Such as "rank 3 (pid 77 on HOST) is stopped, and last called barrier(0 bytes) 61 s ago". */
void tutti_status_page_describe(const struct tutti_status_page *page, char *text, size_t capacity);
