/* A call whose arguments have been checked, and what each kind of call is. A request is a plain
 * value that owns nothing. The tables are constant, so any thread may call. */
#pragma once

#include <stdbool.h>

#include "kernels/abi/dev_comm.h"

#define TUTTI_BYTES_LIMIT ((uint64_t)1 << 48) /* of one buffer */

enum tutti_kind {
    TUTTI_ALL_REDUCE,
    TUTTI_REDUCE,
    TUTTI_BROADCAST,
    TUTTI_ALL_GATHER,
    TUTTI_GATHER,
    TUTTI_REDUCE_SCATTER,
    TUTTI_SCATTER,
    TUTTI_ALL_TO_ALL,
    TUTTI_BARRIER,
    TUTTI_SEND,
    TUTTI_RECEIVE,
    TUTTI_PUT,
    TUTTI_SIGNAL,
    TUTTI_WAIT_SIGNAL,
    TUTTI_OVERLAP_ALL_GATHER,
    TUTTI_OVERLAP_REDUCE_SCATTER,
    TUTTI_KINDS
};

/* Which ranks pass a buffer. */
enum tutti_holders {
    TUTTI_NO_RANK,
    TUTTI_EVERY_RANK,
    TUTTI_ROOT_ONLY
};

struct tutti_shape {
    const char *name;
    const char *range; /* what a profiler shows */
    enum tutti_holders input;
    enum tutti_holders output;
    bool input_per_rank; /* it holds `count` elements for each rank */
    bool output_per_rank;
    bool reduces;
};

extern const struct tutti_shape tutti_shapes[TUTTI_KINDS];

/* A user's buffer. It has no bytes on a rank that does not hold it. */
struct tutti_buffer {
    char *start;
    uint64_t bytes;
    uint64_t allocation; /* tells its memory from earlier memory at the same address */
};

struct tutti_request {
    tutti_comm *comm;
    tutti_stream stream;
    struct tutti_buffer input;
    struct tutti_buffer output;
    uint64_t count;
    enum tutti_kind kind;
    tutti_type type;
    int op; /* a built-in one, TUTTI_SCALED_SUM or TUTTI_NO_OP */
    union {
        int root;
        int peer; /* of a call between two ranks */
        int rows; /* of an overlap */
    };
    uint64_t scalar;
    bool scalar_is_address;
    bool deterministic;
    bool goes_first;   /* a send that is launched before the collectives of its batch */
    int max_blocks;    /* or 0 */
    uint32_t position; /* in its group */
    void *launch_event;
    const tutti_window *window; /* this and the rest are for one-sided calls */
    uint64_t offset;
    tutti_mover mover;
    int signal;
};

static inline bool tutti_is_collective(enum tutti_kind kind)
{
    return kind <= TUTTI_BARRIER;
}

static inline bool tutti_is_one_sided(enum tutti_kind kind)
{
    return kind >= TUTTI_PUT && kind <= TUTTI_WAIT_SIGNAL;
}

static inline bool tutti_is_message(enum tutti_kind kind)
{
    return kind == TUTTI_SEND || kind == TUTTI_RECEIVE;
}

static inline bool tutti_has_root(const struct tutti_shape *shape)
{
    return shape->input == TUTTI_ROOT_ONLY || shape->output == TUTTI_ROOT_ONLY;
}

static inline uint64_t tutti_request_bytes(const struct tutti_request *request)
{
    return request->count * tutti_type_bytes(request->type);
}

/* What that rank's work takes straight from its request. */
static inline struct tutti_work tutti_work_for(const struct tutti_request *request, uint32_t rank)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    uint64_t bytes = tutti_request_bytes(request);
    uint64_t own_input = shape->input_per_rank ? rank * bytes : 0;
    uint64_t own_output = shape->output_per_rank ? rank * bytes : 0;
    bool copies_in_place = !shape->reduces && request->input.bytes > 0 &&
                           request->output.bytes > 0 &&
                           request->input.start + own_input == request->output.start + own_output;
    return (struct tutti_work){
        .input = request->input.bytes > 0 ? request->input.start : NULL,
        .output = request->output.bytes > 0 ? request->output.start : NULL,
        .type = (uint8_t)request->type,
        .op = (uint8_t)request->op,
        .spared_end = copies_in_place ? own_output + bytes : 0,
        .scalar = request->scalar,
        .scalar_is_address = request->scalar_is_address,
    };
}

const char *tutti_type_name(uint32_t type);
