/* The ways in which one piece of a collective can travel between nodes, as one rank sees them. Each
 * returns the stages that it takes. */
#pragma once

#include "runtime/plan/builder.h"

enum {
    TUTTI_NOBODY = -1,
    TUTTI_TREE_RADIX = 4
};

/* On each node it passes through a gateway: the rank that has the same place there as its home. */
struct tutti_piece {
    uint64_t input; /* offsets */
    uint64_t output;
    uint64_t bytes;
    int owner;
    int source;      /* the one rank that has it; with TUTTI_NOBODY, all contribute */
    int destination; /* the one rank that wants it; with TUTTI_NOBODY, all do */
};

/* From its giver to its taker, with no gateway. */
uint32_t tutti_piece_pass(struct tutti_builder *builder, const struct tutti_piece *piece);

/* From the gateways to its home, and from there to the gateways. It crosses the network as little
 * as it can, but its home talks to every node. */
uint32_t tutti_piece_exchange(struct tutti_builder *builder, const struct tutti_piece *piece);

/* Up and down a tree of gateways, whose top nodes exchange what they have. */
uint32_t tutti_piece_tree(struct tutti_builder *builder, const struct tutti_piece *piece);

/* Below the top. */
uint32_t tutti_tree_levels(int nodes);
