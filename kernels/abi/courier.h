/*
 * What the kernels and the bridge agree on. A kernel leaves an order on the desk, which lies in
 * pinned memory, and the bridge's threads, the couriers, carry it out. The data passes through the
 * depot, all of which belongs to the order that is on the desk.
 */
#pragma once

#include "kernels/abi/dev_comm.h"

enum {
    TUTTI_COURIER_LIMIT = 8,
    TUTTI_NET_TRANSFER_LIMIT = 16384,
    TUTTI_DEPOT_LIMIT = 64 << 20,
    TUTTI_LAG_LIMIT = 4,               /* of a relay; each of its rings has twice as many slots */
    TUTTI_STRIPE_CHUNKS = 32,          /* the run of a message that one courier carries */
    TUTTI_MULTINODE_BLOCK_FLOWS = 256, /* that one block of a GPU can keep track of */
};

/* One piece of a collective, or one message, that passes between the depot and another node. */
struct tutti_net_transfer {
    uint64_t bytes;
    uint64_t first;  /* a piece's step in which round 0 is filled, or a message's first chunk */
    uint32_t offset; /* of its ring in the depot */
    uint32_t slots;
    uint32_t peer;
    uint32_t is_send;
};

/* Its ports follow it. The fields after `couriers` are for collectives only. */
struct tutti_net_op {
    struct tutti_pair signature; /* zero for messages */
    uint32_t transfers;
    uint32_t couriers;
    uint32_t segment_bytes; /* of one piece in one round */
    uint32_t first_step;    /* the steps that fill a port's slot: this one, and on to `end_step` */
    uint32_t end_step;
    uint32_t rounds;
    uint32_t lag; /* the steps from filling a slot to reading it; a power of two */
    uint32_t unused;
};

/* What the kernel writes and what the courier writes are on different cache lines. */
struct tutti_doorbell {
    uint64_t ticket; /* it changes with each order that this courier has a part in */
    uint64_t gap[7];
    uint64_t done;   /* a collective's steps, on the kernels' clock */
    uint64_t served; /* the ticket of the last order of messages */
} __attribute__((aligned(64)));

struct tutti_courier_control {
    struct tutti_doorbell couriers[TUTTI_COURIER_LIMIT];
    uint64_t progress; /* the steps that the kernel has done, on its clock */
    uint64_t clock __attribute__((aligned(64))); /* at the start of the order */
    uint64_t sequence;
    struct tutti_net_op net_op;
    struct tutti_net_transfer transfers[TUTTI_NET_TRANSFER_LIMIT];
    uint64_t slot_words[2][TUTTI_DEPOT_LIMIT / TUTTI_SLOT_BYTES]; /* full, and empty */
};

/* ---- A collective across nodes ---- */

/* Reduces its sources, or copies the only one, to all its targets, a segment each round. */
struct tutti_reduce_copy {
    uint64_t bytes;
    uint32_t first_address; /* its sources, and then its targets */
    uint8_t stage;
    uint8_t sources;
    uint8_t targets;
    uint8_t op;
};

/* A place is an address with these bits. */
#define TUTTI_ADDRESS_IN_RING ((uint64_t)1 << 63) /* or else a user's buffer */
#define TUTTI_ADDRESS_IN_HEAP ((uint64_t)1 << 62)

/* In a list it is followed by the order's ports, and then by its program: hauls, then places. */
struct tutti_relay {
    struct tutti_work work; /* `chunk_bytes` is a block's share of a segment */
    uint64_t spared_start;  /* the part of the output that is also this rank's input */
    uint64_t spared_end;
    uint32_t ranks; /* of all nodes */
    uint32_t steps;
    uint32_t copies;
    uint32_t program_words;
    struct tutti_net_op net_op;
};

#define TUTTI_WORDS(type) ((uint32_t)(sizeof(type) / sizeof(uint64_t)))
