/* A parcel is a span of the depot that is to be sent or filled, perhaps after a label. The parcels
 * of a queue make one stream of bytes, which the other end may cut up differently. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "kernels/desk.h"

/* The receiver knows what it must say, and so never takes a length from the wire. */
struct tutti_label {
    struct tutti_pair signature; /* for a message: zero, and its size */
    uint64_t sequence;
    uint64_t bytes; /* that follow, in a collective */
};

struct tutti_parcel {
    struct tutti_label label;
    struct tutti_label *image; /* the label as it travels, in memory that a NIC may use */
    bool is_labelled;
    char *data;
    size_t bytes;
    uint64_t notes[3]; /* the poster's own */
    struct tutti_parcel *next;
};

/* A point in the stream. */
struct tutti_mark {
    struct tutti_parcel *parcel; /* NULL at the end */
    size_t offset;
};

struct tutti_parcels {
    struct tutti_mark moved;   /* its parcel is the queue's first */
    struct tutti_mark offered; /* for a transport that has several spans on their way */
    struct tutti_parcel *last;
};

static inline size_t tutti_label_bytes(const struct tutti_parcel *parcel)
{
    return parcel->is_labelled ? sizeof parcel->label : 0;
}

static inline bool tutti_mark_is_in_label(struct tutti_mark mark)
{
    return mark.offset < tutti_label_bytes(mark.parcel);
}

/* The bytes that lie side by side from the mark on. */
static inline struct iovec tutti_mark_span(struct tutti_mark mark)
{
    size_t head = tutti_label_bytes(mark.parcel);
    return mark.offset < head
               ? (struct iovec){(char *)mark.parcel->image + mark.offset, head - mark.offset}
               : (struct iovec){mark.parcel->data + (mark.offset - head),
                                mark.parcel->bytes - (mark.offset - head)};
}

/* No further than the end of the span. */
static inline void tutti_mark_advance(struct tutti_mark *mark, size_t bytes)
{
    mark->offset += bytes;
    if (mark->offset == tutti_label_bytes(mark->parcel) + mark->parcel->bytes) {
        *mark = (struct tutti_mark){mark->parcel->next, 0};
    }
}

static inline void tutti_parcels_add(struct tutti_parcels *queue, struct tutti_parcel *parcel)
{
    parcel->next = NULL;
    if (queue->moved.parcel != NULL) {
        queue->last->next = parcel;
    } else {
        queue->moved.parcel = parcel;
    }
    if (queue->offered.parcel == NULL) {
        queue->offered.parcel = parcel;
    }
    queue->last = parcel;
}
