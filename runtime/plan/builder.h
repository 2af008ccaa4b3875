/*
 * Writes one rank's part in a collective across nodes: a relay, its transfers and its program. An
 * algorithm says which rank sends what to whom. The builder finds the rings and the transfers,
 * whether the other end is this rank, a neighbour on its node or a rank on another node. What one
 * rank sends to another is received in the next stage, in the order in which it was sent.
 *
 * A builder borrows its map and dev_comm, and owns its three runs of words until it is released.
 * One thread may use it at a time.
 */
#pragma once

#include "base/words.h"
#include "kernels/abi/courier.h"
#include "multinode/rendezvous/node_map.h"

/* A reduce-copy that is being written: tutti_pending_begin, its sources, its targets, and then
 * tutti_pending_end. */
struct tutti_pending_copy {
    struct tutti_reduce_copy copy;
    uint64_t sources[TUTTI_NODE_RANKS];
    uint64_t targets[TUTTI_NODE_RANKS];
    uint32_t
        send_ring; /* 1 + the offset of the depot's ring that all its transfers send from; or 0 */
};

/* The most that any rank needs for a call. */
struct tutti_needs {
    uint64_t piece_bytes;
    uint32_t pieces; /* a step moves a segment of each */
    uint32_t depot_rings;
    uint32_t heap_rings; /* from one neighbour, or from itself */
};

struct tutti_builder {
    /* Constant for the life of a communicator. */
    const struct tutti_node_map *map;
    const struct tutti_dev_comm *dev_comm;
    int rank;
    uint64_t depot_bytes;
    uint64_t segment_limit;
    uint32_t couriers;

    /* For the call that is being written. */
    struct tutti_relay relay;
    uint32_t idle_stages; /* the first stages, in which no rank has work; they are left out */
    uint32_t stages;      /* that this rank has had a part in so far */
    uint32_t heap_rings;
    uint32_t ring_bytes;
    uint32_t depot_used;
    uint32_t sent[TUTTI_MULTINODE_NODE_RANKS]; /* the heap rings in use for each neighbour */
    uint32_t received[TUTTI_MULTINODE_NODE_RANKS];
    struct tutti_words transfers;
    struct tutti_words copies;
    struct tutti_words addresses;
};

/* Cuts the pieces into rounds, alike on all ranks. It fails if the rings cannot be that small. */
TUTTI_MUST_CHECK tutti_status tutti_builder_begin(struct tutti_builder *builder,
                                                  struct tutti_work work, struct tutti_needs needs,
                                                  struct tutti_error *error);

static inline void tutti_pending_begin(struct tutti_pending_copy *pending, uint32_t stage,
                                       uint64_t bytes, int op)
{
    pending->copy =
        (struct tutti_reduce_copy){.bytes = bytes, .stage = (uint8_t)stage, .op = (uint8_t)op};
    pending->send_ring = 0;
}

void tutti_read_input(const struct tutti_builder *builder, struct tutti_pending_copy *pending,
                      uint64_t offset);
void tutti_receive_from(struct tutti_builder *builder, struct tutti_pending_copy *pending,
                        int source);

/* It comes after the sources, and does nothing if it would copy the bytes onto themselves. */
void tutti_write_output(const struct tutti_builder *builder, struct tutti_pending_copy *pending,
                        uint64_t offset);
void tutti_send_to(struct tutti_builder *builder, struct tutti_pending_copy *pending,
                   int destination);

/* Adds it to the program, unless it has no target or no bytes. */
void tutti_pending_end(struct tutti_builder *builder, struct tutti_pending_copy *pending);

/* Sends a header with no data to a rank on another node, or receives one, unless that stage already
 * has such a transfer. */
void tutti_add_header(struct tutti_builder *builder, int peer, bool sends, uint32_t stage);

/* Adds the relay, its transfers and its program to the items. `stages` is the most of any rank. */
void tutti_builder_end(struct tutti_builder *builder, uint32_t stages, struct tutti_words *items);

void tutti_builder_release(struct tutti_builder *builder);
