/* A communicator's overlaps: what each is made of, who ends their waits, and when one is freed. */
#pragma once

#include <stdatomic.h>

#include "ipc/memory/symmetric.h"
#include "ipc/sockets/control.h"
#include "runtime/device/queue.h"
#include "runtime/device/reaper.h"
#include "runtime/health/status_page.h"
#include "runtime/plan/request.h"

struct tutti_overlaps {
    struct tutti_timer timer;
    pthread_mutex_t lock;
    struct tutti_overlap *first;
};

/* The collective that an overlap is in. */
struct tutti_schedule {
    struct tutti_request request; /* its communicator is NULL between two collectives */
    size_t rows;                  /* of one rank */
    size_t row_bytes;
    size_t chunk_rows;
    uint32_t rank_chunks;
    uint32_t turn; /* the chunks handed out so far */
    bool is_captured;
};

struct tutti_overlap {
    struct tutti_deferred retirement;
    struct tutti_overlaps *overlaps;
    struct tutti_queue *queue;
    struct tutti_usage usage;
    atomic_bool is_abandoned;
    size_t bytes;
    struct tutti_symmetric engine_flags;
    struct tutti_symmetric
        receive_buffers; /* where peers' chunks come to; only this rank's, with outboxes */
    struct tutti_symmetric send_buffers; /* in host memory, if the GPUs do not reach each other */
    struct tutti_pool_block *marks;      /* what a gate holds after each chunk */
    CUstream outbound;
    CUstream inbound;
    CUevent join_event;
    CUevent sent[TUTTI_CHUNK_LIMIT];
    char *receive_buffer;
    struct tutti_schedule schedule;
    struct tutti_overlap *next;
};

void tutti_overlaps_add(struct tutti_overlaps *overlaps, struct tutti_overlap *overlap);

/* Both fail if it is not one of these overlaps. The second hands it to the reaper. */
TUTTI_MUST_CHECK tutti_status tutti_overlaps_find(struct tutti_overlaps *overlaps,
                                                  const struct tutti_overlap *overlap,
                                                  struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_overlaps_retire(struct tutti_overlaps *overlaps,
                                                    struct tutti_overlap *overlap,
                                                    struct tutti_error *error);

/* Whether a collective lacks a peer's chunks. If so it describes that wait, and gives a number that
 * differs from one collective to the next. */
bool tutti_overlaps_observe(struct tutti_overlaps *overlaps, struct tutti_wait *wait,
                            uint64_t *work);

size_t tutti_overlaps_gpu_bytes(struct tutti_overlaps *overlaps);

/* On an entered device. Nothing may be using it. */
void tutti_overlap_free(struct tutti_overlap *overlap);

/* Frees all overlaps once the queue is idle for good. Returns false if some are still retiring. */
bool tutti_overlaps_close(struct tutti_overlaps *overlaps);
