/* What a queue remembers of a graph that has captured its kernels. It lasts until CUDA has
 * destroyed that graph and all its copies. */
#pragma once

#include "runtime/device/queue.h"

struct tutti_capture {
    cuuint64_t id;
    CUgraph graph;
    CUgraphNode latest;               /* the communicator's last kernel in the graph so far */
    unsigned long long latest_stream; /* that it was captured on */
    CUgraphNode tail;                 /* records the queue's event after `latest` */
    struct tutti_pool_block *items;   /* of all its long lists */
    struct tutti_words uses;          /* the tutti_usage of its windows and overlaps */
    struct tutti_queue *queue;
    struct tutti_capture *next; /* among the destroyed */
};

/* Before a launch on a capturing stream: orders it after the communicator's earlier kernels, and
 * keeps what it uses for as long as the graph lives. */
TUTTI_MUST_CHECK tutti_status tutti_capture_begin(struct tutti_queue *queue, CUstream stream,
                                                  unsigned long long stream_id, cuuint64_t id,
                                                  CUgraph graph, struct tutti_capture **capture,
                                                  struct tutti_error *error);

/* After it: orders the communicator's later kernels after this one. */
TUTTI_MUST_CHECK tutti_status tutti_capture_end(const struct tutti_queue *queue,
                                                struct tutti_capture *capture, CUstream stream,
                                                struct tutti_error *error);

/* Forgets the graphs that are gone. */
void tutti_capture_collect(struct tutti_queue *queue);
