/* What the host and the kernels agree on: the work list, the heap, and a rank's private state. */
#pragma once

#include <stdbool.h>

#include "tutti.h"

#ifdef __CUDACC__
#define TUTTI_INLINE static __device__ __forceinline__
#define TUTTI_COLD static __device__ __noinline__
#else
#define TUTTI_INLINE static inline
#define TUTTI_COLD static __attribute__((cold, noinline, unused))
#endif

enum {
    TUTTI_BLOCK_LIMIT = 64,
    TUTTI_WARP_THREADS = 32,
    TUTTI_PACKET_THREADS = 768, /* at most; more would leave each too few registers */
    TUTTI_BULK_THREADS = 512,
    TUTTI_FEW_BLOCKS = 8,         /* the rings of so many stay in the cache, even with long steps */
    TUTTI_WARP_TILE_BYTES = 4096, /* what each warp of a bulk kernel has in flight */
    TUTTI_VECTOR_BYTES = 16,
    /* Its shared memory, which has a spare vector on each side of up to 16 rows. */
    TUTTI_WARP_SMEM_BYTES = TUTTI_WARP_TILE_BYTES + (16 + 1) * TUTTI_VECTOR_BYTES,
    TUTTI_BLOCK_SMEM_BYTES = TUTTI_BULK_THREADS / TUTTI_WARP_THREADS * TUTTI_WARP_SMEM_BYTES,
    TUTTI_LINE_BYTES = 8,    /* the data in a packet; its flags double that */
    TUTTI_SLOT_BYTES = 8192, /* of a send/receive ring */
    TUTTI_SIGNATURE_WORDS = 8,
};

/* The operators that tutti.h has no constant for. */
enum {
    TUTTI_SCALED_SUM = TUTTI_BUILT_IN_OPS,
    TUTTI_NO_OP,
    TUTTI_SUM_OF_AVERAGES, /* across nodes: it stays finite, like an average with a divisor of 1 */
};

/* Where the sum of an average overflows, it is taken again from inputs that are divided by this. */
#define TUTTI_AVERAGE_SCALE (2.0F * TUTTI_MAX_RANKS)

/* Two words that are loaded or stored together. Each is atomic; the pair is not. */
struct tutti_pair {
    uint64_t low;
    uint64_t high;
} __attribute__((aligned(16)));

/* ---- Work ---- */

/* `count` consecutive ranks, which may wrap round from the last rank to rank 0. */
struct tutti_span {
    uint16_t first;
    uint16_t count;
};

/*
 * Every collective is this pattern. In the first hop each sender gives each owner a piece of its
 * input. An owner reduces what it gets, or lays it side by side in its output. If there are
 * receivers, the owner passes its result on to them in a second hop.
 */
struct tutti_route {
    uint64_t piece_bytes;
    uint64_t input_stride;  /* between the pieces for two owners; 0 if all get the same */
    uint64_t output_stride; /* between the pieces from two senders or, in two hops, two owners */
    uint64_t output_bytes;  /* in two hops this cuts the last pieces short */
    struct tutti_span senders;
    struct tutti_span owners;
    struct tutti_span receivers;
};

/* Where a buffer lies in a registered window. */
struct tutti_window_ref {
    const uint64_t *bases; /* the window's address for each rank, then its multicast address */
    uint64_t window;       /* the same on all ranks; 0 if the buffer is in none */
    uint64_t offset;
};

struct tutti_work {
    const char *input;
    char *output;
    struct tutti_route route;
    uint8_t type;
    uint8_t op;
    uint8_t blocks;
    bool is_packet;
    struct tutti_pair signature; /* all that the ranks must agree on */
    uint64_t scalar;             /* of a scaled sum: its bits, or its address */
    bool scalar_is_address;
    bool staged_multicast;
    bool direct_multicast;
    bool offers_direct;
    uint8_t turns;        /* of strips, that a worker is dealt in a staged step */
    uint8_t run_shift;    /* blocks take the lines of a packet call in runs of 1 << this */
    uint16_t lag;         /* the steps that a staged chunk takes for one hop */
    uint32_t chunk_bytes; /* of one piece, for one block, in one round */
    uint32_t rounds;
    uint32_t steps; /* the rounds, and the lag of each hop */
    struct tutti_window_ref input_ref;
    struct tutti_window_ref output_ref;
};

struct tutti_reduction {
    uint32_t type;
    uint32_t op;
    uint32_t ranks; /* the divisor of an average */
    /* In the block's own memory, one for each rank. A scaled sum has its factors here. An average
     * by the switch has the distance from the multicast source to each rank's own copy of it. */
    const uint64_t *scalars;
};

struct tutti_message {
    const char *source; /* unused by a receive */
    char *target;       /* unused by a send */
    uint64_t bytes;
};

/* A group's messages to one peer, or from one peer, or from a rank to itself. */
struct tutti_flow {
    uint64_t chunks;
    uint32_t first_message;
    uint32_t messages;
    uint32_t peer;
    uint32_t is_send;
    uint32_t depot_first; /* the slots of its ring, if the peer is on another node */
    uint32_t depot_slots;
};

enum {
    TUTTI_FLOW_LIMIT = 2 * TUTTI_NODE_RANKS,
    TUTTI_MULTINODE_FLOW_LIMIT = 2048, /* in a group that has peers on other nodes */
    TUTTI_INLINE_LIST_WORDS = 256,     /* a launch copies all of them, used or not */
};

/* Its items are the works, then the flows, then the messages. Across nodes the works are relays,
 * and an order follows the messages. */
struct tutti_list {
    uint32_t works;
    uint32_t flows;
    uint32_t messages;
    const uint64_t *items; /* in pinned memory; NULL if they fit below */
    uint64_t inline_items[TUTTI_INLINE_LIST_WORDS] __attribute__((aligned(16)));
};

/* ---- Memory ---- */

/* The start of a heap. Only peers write to a rank's heap, and only the rank itself polls it. */
struct tutti_heap {
    uint64_t signatures[2][TUTTI_NODE_RANKS][TUTTI_SIGNATURE_WORDS];
    uint64_t progress[TUTTI_BLOCK_LIMIT][TUTTI_NODE_RANKS];
    uint64_t probes[TUTTI_NODE_RANKS]; /* for the test at init that stores really arrive */
    uint64_t quit[TUTTI_NODE_RANKS];   /* tagged with the call in which that rank gave up */
    uint64_t signals[TUTTI_NODE_RANKS][TUTTI_SIGNALS]; /* how many that rank has sent */
};

/* Equal on a node's ranks between calls, but for `arrivals`. All are compared modulo 2^64. */
struct tutti_counters {
    uint64_t sequence; /* collectives */
    uint64_t packets;  /* those that used packets */
    uint64_t clock;    /* steps of the staged and direct protocols */
    uint64_t arrivals; /* logical blocks that have finished */
} __attribute__((aligned(16)));

/* In the rank's own GPU memory. It lives there so that a graph replays with no help from the host.
 */
struct tutti_state {
    struct tutti_counters counters[TUTTI_BLOCK_LIMIT]; /* identical copies, one for each block */
    uint64_t failed;
    uint64_t arrived; /* counts up to `arrivals`, and gets TUTTI_ARRIVED_FAILED */
    uint64_t claimed; /* the logical blocks of a list that have been taken; 0 between launches */
    uint64_t tally[TUTTI_PROTOCOLS];
    uint64_t chunks[2][TUTTI_NODE_RANKS]; /* received from, and sent to, each peer */
    uint64_t signals[2][TUTTI_NODE_RANKS][TUTTI_SIGNALS]; /* the same */
    uint64_t messages[2][TUTTI_NODE_RANKS];               /* the same */
    /* On the clock: the steps of a relay that each block has done, and that the bridge has. */
    uint64_t relayed[TUTTI_BLOCK_LIMIT];
    uint64_t couriers_done;
    uint64_t last_poll; /* the time of the latest look around, above the low bits of `arrived` */
    uint64_t waited;    /* microseconds between two looks in one work, in all */
    uint64_t claimed_chunks[TUTTI_MULTINODE_FLOW_LIMIT]; /* of each flow; 0 between launches */
};

#define TUTTI_ARRIVED_FAILED ((uint64_t)1 << 63)

enum tutti_cause {
    TUTTI_HEALTHY,
    TUTTI_ABORTED,
    TUTTI_SIGNATURE_DIFFERS,
    TUTTI_SIZE_DIFFERS,
    TUTTI_PEER_GONE,
    TUTTI_PEER_QUIT,
    TUTTI_BRIDGE_FAILED,
    TUTTI_OVERLAP_DIFFERS,
    TUTTI_HOST_ERROR, /* by the host, which has the reason */
};

/* The latest wait that was long enough to look around. Its times are readings of `waited`. */
struct tutti_stall {
    struct tutti_pair signature; /* zero for messages and signals */
    uint64_t sequence;
    uint64_t work; /* differs from one work to the next */
    uint64_t waited;
    uint64_t awaited[TUTTI_NODE_RANKS]; /* when each peer was last waited for */
};

/* In host memory that the GPU has mapped, so that the host needs no CUDA call to use it. */
struct tutti_host_flags {
    uint64_t abort; /* a cause, set by the host */
    uint64_t gone;  /* a bit for each rank whose socket has closed; set by the host */
    uint64_t cause; /* set by a kernel, after the fields below */
    uint64_t peer;
    uint64_t sequence;
    struct tutti_pair ours;
    struct tutti_pair theirs; /* of a message: its number between the two ranks, and its size */
    struct tutti_stall stall;
    uint64_t finished; /* the counter of collectives, when the host last had it copied */
};

/* Constant for the life of a communicator. Ranks are those of the node, numbered from 0. Offsets
 * are from the start of a heap. */
struct tutti_dev_comm {
    struct tutti_state *state;
    char *heaps; /* of all ranks, in rank order */
    uint32_t heap_bytes;
    uint32_t rank;
    uint32_t ranks;
    uint32_t flag_mask;
    uint32_t packet_offset;
    uint32_t packet_lane_bytes; /* for one parity and sender */
    uint32_t staging_offset;
    uint32_t staging_bytes; /* for one parity */
    uint32_t ring_offset;
    uint32_t ring_slots; /* for one sender; a power of two */
    struct tutti_host_flags *host_flags;
    char *multicast;                       /* all the heaps at once, or NULL */
    uint32_t spin_polls;                   /* before a wait begins to sleep between polls */
    struct tutti_courier_control *control; /* both NULL on one node */
    char *depot;
};

/* A ring holds, for one sender, the slots, a word for each that says it is full, and a word for
 * each slot of the opposite ring that says it is empty. */
TUTTI_INLINE uint32_t tutti_ring_bytes(uint32_t slots)
{
    return slots * (TUTTI_SLOT_BYTES + 2 * (uint32_t)sizeof(uint64_t));
}

/* An empty message takes a chunk too, which keeps both ends in step. */
TUTTI_INLINE uint64_t tutti_message_chunks(uint64_t bytes)
{
    return bytes == 0 ? 1 : (bytes + TUTTI_SLOT_BYTES - 1) / TUTTI_SLOT_BYTES;
}

TUTTI_INLINE uint32_t tutti_type_bytes(uint32_t type)
{
    switch (type) {
    case TUTTI_INT64:
    case TUTTI_UINT64:
    case TUTTI_FLOAT64:
        return 8;
    case TUTTI_INT32:
    case TUTTI_UINT32:
    case TUTTI_FLOAT32:
        return 4;
    case TUTTI_FLOAT16:
    case TUTTI_BFLOAT16:
        return 2;
    default:
        return 1;
    }
}
