/*
 * Writes one rank's part in a collective across nodes. An algorithm says which rank gives what to
 * whom, and this finds the rings and ports, whether the other is this rank, a neighbour or far
 * away. What one rank gives another is taken in the next stage, in the order in which it was given.
 */
#pragma once

#include "kernels/desk.h"
#include "multinode/atlas.h"
#include "runtime/words.h"

/* A haul that is being written. */
struct tutti_draft {
    struct tutti_haul haul;
    uint64_t sources[TUTTI_NODE_RANKS];
    uint64_t targets[TUTTI_NODE_RANKS];
    uint32_t outbox; /* 1 + the offset of the ring from which all other nodes are served; or 0 */
};

/* The most that any rank needs for a call. */
struct tutti_needs {
    uint64_t piece_bytes;
    uint32_t depot_rings;
    uint32_t heap_rings; /* from one neighbour, or from itself */
};

struct tutti_scribe {
    /* Constant for the life of a communicator. */
    const struct tutti_atlas *atlas;
    const struct tutti_world *world;
    int rank;
    uint64_t depot_bytes;
    uint64_t segment_limit;
    uint32_t couriers;

    struct tutti_relay relay;
    uint32_t idle_stages; /* at the start, on every rank; they are left out */
    uint32_t stages;      /* that this rank has had a part in so far */
    uint32_t heap_rings;
    uint32_t ring_bytes;
    uint32_t depot_used;
    uint32_t given[TUTTI_BRIDGED_NODE_RANKS];
    uint32_t taken[TUTTI_BRIDGED_NODE_RANKS];
    struct tutti_words ports;
    struct tutti_words hauls;
    struct tutti_words places;
};

/* Cuts the pieces into rounds, alike on all ranks. It fails if the rings cannot be that small. */
TUTTI_MUST_CHECK tutti_status tutti_scribe_begin(struct tutti_scribe *scribe,
                                                 struct tutti_work work, struct tutti_needs needs,
                                                 struct tutti_error *error);

static inline void tutti_draft_begin(struct tutti_draft *draft, uint32_t stage, uint64_t bytes,
                                     int op)
{
    draft->haul = (struct tutti_haul){bytes, 0, (uint8_t)stage, 0, 0, (uint8_t)op};
    draft->outbox = 0;
}

void tutti_read_input(const struct tutti_scribe *scribe, struct tutti_draft *draft,
                      uint64_t offset);
void tutti_take(struct tutti_scribe *scribe, struct tutti_draft *draft, int giver);

/* It comes after the sources, and does nothing if it would copy the bytes onto themselves. */
void tutti_write_output(const struct tutti_scribe *scribe, struct tutti_draft *draft,
                        uint64_t offset);
void tutti_give(struct tutti_scribe *scribe, struct tutti_draft *draft, int taker);

void tutti_draft_end(struct tutti_scribe *scribe, struct tutti_draft *draft);

/* Sends a label to a rank on another node, or receives one, unless that stage does so already. */
void tutti_vouch(struct tutti_scribe *scribe, int peer, bool sends, uint32_t stage);

/* `stages` is the most that any rank has. Adds the relay, its ports and its program to the items.
 */
void tutti_scribe_end(struct tutti_scribe *scribe, uint32_t stages, struct tutti_words *items);

void tutti_scribe_release(struct tutti_scribe *scribe);
