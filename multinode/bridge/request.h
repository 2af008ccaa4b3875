/*
 * A request is a span of the depot that is to be sent or filled, perhaps after a header. The
 * requests of a queue make one stream of bytes, which the other end may cut up differently. A
 * courier owns its requests and queues.
 */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "kernels/abi/courier.h"

/* The receiver knows what the header must say and only compares, so it never takes a length from a
 * peer. */
struct tutti_net_header {
    struct tutti_pair signature; /* for a message: zero, and its size */
    uint64_t sequence;
    uint64_t bytes; /* that follow, in a collective */
};

struct tutti_net_request {
    struct tutti_net_header header;
    struct tutti_net_header
        *header_buffer; /* the header as sent or received, in memory that a NIC may use */
    bool has_header;
    char *data;
    size_t bytes;
    uint64_t user_data[3]; /* for whoever posts it */
    struct tutti_net_request *next;
};

/* A point in the stream. */
struct tutti_position {
    struct tutti_net_request *request; /* NULL at the end */
    size_t offset;
};

struct tutti_request_queue {
    struct tutti_position moved;   /* how far the queue has been sent or filled */
    struct tutti_position offered; /* for a transport that has several spans on their way */
    struct tutti_net_request *last;
};

static inline size_t tutti_header_bytes(const struct tutti_net_request *request)
{
    return request->has_header ? sizeof request->header : 0;
}

static inline bool tutti_position_is_in_header(struct tutti_position position)
{
    return position.offset < tutti_header_bytes(position.request);
}

/* The bytes that lie side by side from the position on. */
static inline struct iovec tutti_position_span(struct tutti_position position)
{
    size_t head = tutti_header_bytes(position.request);
    return position.offset < head
               ? (struct iovec){(char *)position.request->header_buffer + position.offset,
                                head - position.offset}
               : (struct iovec){position.request->data + (position.offset - head),
                                position.request->bytes - (position.offset - head)};
}

/* No further than the end of the span. */
static inline void tutti_position_advance(struct tutti_position *position, size_t bytes)
{
    position->offset += bytes;
    if (position->offset == tutti_header_bytes(position->request) + position->request->bytes) {
        *position = (struct tutti_position){position->request->next, 0};
    }
}

static inline void tutti_request_queue_add(struct tutti_request_queue *queue,
                                           struct tutti_net_request *request)
{
    request->next = NULL;
    if (queue->moved.request != NULL) {
        queue->last->next = request;
    } else {
        queue->moved.request = request;
    }
    if (queue->offered.request == NULL) {
        queue->offered.request = request;
    }
    queue->last = request;
}
