#include "runtime/across/pieces.h"

#include "kernels/route.h"

static int node_of(const struct tutti_scribe *scribe, int rank)
{
    return scribe->atlas->seats[rank].node;
}

static int gateway_on(const struct tutti_scribe *scribe, const struct tutti_piece *piece, int node)
{
    const struct tutti_atlas *atlas = scribe->atlas;
    return tutti_node_members(atlas,
                              node)[atlas->seats[piece->home].index % tutti_node_size(atlas, node)];
}

/* Whether that rank, or else every rank, is on one of `count` nodes from `first` on. */
static bool lies_on(const struct tutti_scribe *scribe, int rank, int first, int count)
{
    return rank == TUTTI_NOBODY ||
           (node_of(scribe, rank) >= first && node_of(scribe, rank) < first + count);
}

/* Scaling happens inside the node. An average of floats is divided there too, so that no partial
 * result overflows; one of integers is divided at the very end, so that none is cut short. */
static int op_for(const struct tutti_scribe *scribe, bool in_node, bool at_end)
{
    const struct tutti_work *work = &scribe->relay.work;
    bool late = work->op == TUTTI_AVERAGE && work->type < TUTTI_FLOAT16;
    if (work->op != TUTTI_AVERAGE && work->op != TUTTI_SCALED_SUM) {
        return work->op;
    }
    if (late ? at_end : in_node) {
        return work->op;
    }
    return work->op == TUTTI_AVERAGE && !late ? TUTTI_SUM_OF_AVERAGES : TUTTI_SUM;
}

/* Stages 0 and 1. At the gateway it leaves a draft with the node's part as its sources. */
static void gather_in_node(struct tutti_scribe *scribe, const struct tutti_piece *piece,
                           int gateway, struct tutti_draft *draft)
{
    int node = node_of(scribe, gateway);
    const int *members = tutti_node_members(scribe->atlas, node);
    if (scribe->rank == piece->giver || (scribe->rank != gateway && piece->giver == TUTTI_NOBODY)) {
        tutti_draft_begin(draft, scribe->idle_stages, piece->bytes, TUTTI_NO_OP);
        tutti_read_input(scribe, draft, piece->input);
        if (scribe->rank != gateway) {
            tutti_give(scribe, draft, gateway);
        }
        if (scribe->rank == piece->giver) {
            tutti_write_output(scribe, draft, piece->output);
        }
        tutti_draft_end(scribe, draft);
    }
    tutti_draft_begin(draft, 1, piece->bytes, op_for(scribe, true, false));
    for (int index = 0; scribe->rank == gateway && index < tutti_node_size(scribe->atlas, node);
         index++) {
        if (piece->giver != TUTTI_NOBODY && piece->giver != members[index]) {
            continue;
        }
        if (members[index] == gateway) {
            tutti_read_input(scribe, draft, piece->input);
        } else {
            tutti_take(scribe, draft, members[index]);
        }
    }
}

static bool wants(const struct tutti_piece *piece, int rank)
{
    return piece->taker == TUTTI_NOBODY ? rank != piece->giver : rank == piece->taker;
}

/* The gateway has the result as the sources of a draft of that stage, and ends it. */
static void share_in_node(struct tutti_scribe *scribe, const struct tutti_piece *piece, int gateway,
                          uint32_t stage, struct tutti_draft *draft)
{
    int node = node_of(scribe, gateway);
    const int *members = tutti_node_members(scribe->atlas, node);
    if (scribe->rank != gateway) {
        tutti_draft_begin(draft, stage + 1, piece->bytes, TUTTI_NO_OP);
    }
    for (int index = 0; scribe->rank == gateway && index < tutti_node_size(scribe->atlas, node);
         index++) {
        if (members[index] != gateway && wants(piece, members[index])) {
            tutti_give(scribe, draft, members[index]);
        }
    }
    if (wants(piece, scribe->rank)) {
        if (scribe->rank != gateway) {
            tutti_take(scribe, draft, gateway);
        }
        tutti_write_output(scribe, draft, piece->output);
    }
    tutti_draft_end(scribe, draft);
}

uint32_t tutti_piece_pass(struct tutti_scribe *scribe, const struct tutti_piece *piece)
{
    struct tutti_draft draft;
    bool gives = scribe->rank == piece->giver;
    tutti_draft_begin(&draft, gives ? 0 : 1, piece->bytes, TUTTI_NO_OP);
    if (gives) {
        tutti_read_input(scribe, &draft, piece->input);
    } else {
        tutti_take(scribe, &draft, piece->giver);
    }
    if (scribe->rank == piece->taker) {
        tutti_write_output(scribe, &draft, piece->output);
    } else {
        tutti_give(scribe, &draft, piece->taker);
    }
    tutti_draft_end(scribe, &draft);
    return 2;
}

/* A haul has a limit on its sources, so beyond it the nodes are first reduced in groups. */
static uint32_t reduction_stage(const struct tutti_atlas *atlas)
{
    return atlas->nodes > TUTTI_NODE_RANKS ? 3 : 2;
}

static void reduce_at_home(struct tutti_scribe *scribe, const struct tutti_piece *piece,
                           struct tutti_draft *result)
{
    int nodes = scribe->atlas->nodes;
    bool in_groups = reduction_stage(scribe->atlas) > 2;
    struct tutti_draft group;
    tutti_draft_begin(result, reduction_stage(scribe->atlas), piece->bytes,
                      op_for(scribe, false, true));
    for (int first = 0; first < nodes; first += TUTTI_NODE_RANKS) {
        tutti_draft_begin(&group, 2, piece->bytes, op_for(scribe, false, false));
        for (int node = first; node < nodes && node < first + TUTTI_NODE_RANKS; node++) {
            tutti_take(scribe, in_groups ? &group : result, gateway_on(scribe, piece, node));
        }
        if (in_groups) {
            tutti_give(scribe, &group, piece->home);
            tutti_draft_end(scribe, &group);
        }
    }
    for (int first = 0; in_groups && first < nodes; first += TUTTI_NODE_RANKS) {
        tutti_take(scribe, result, piece->home);
    }
}

/* Leaves the whole piece in a draft at its home, and returns that draft's stage. A giver that is
 * not the home is on another node, which gets the piece on the way. */
static uint32_t bring_home(struct tutti_scribe *scribe, const struct tutti_piece *piece,
                           struct tutti_draft *draft)
{
    int node = node_of(scribe, scribe->rank);
    int gateway = gateway_on(scribe, piece, node);
    if (piece->giver == piece->home) {
        tutti_draft_begin(draft, 0, piece->bytes, TUTTI_NO_OP);
        if (scribe->rank == piece->home) {
            tutti_read_input(scribe, draft, piece->input);
            tutti_write_output(scribe, draft, piece->output);
        }
        return 0;
    }
    if (lies_on(scribe, piece->giver, node, 1)) {
        gather_in_node(scribe, piece, gateway, draft);
        if (scribe->rank == gateway) {
            tutti_give(scribe, draft, piece->home);
        }
        if (piece->giver != TUTTI_NOBODY) {
            share_in_node(scribe, piece, gateway, 1, draft);
        } else {
            tutti_draft_end(scribe, draft);
        }
    }
    if (scribe->rank == piece->home && piece->giver == TUTTI_NOBODY) {
        reduce_at_home(scribe, piece, draft);
    } else if (scribe->rank == piece->home) {
        tutti_draft_begin(draft, 2, piece->bytes, TUTTI_NO_OP);
        tutti_take(scribe, draft, gateway_on(scribe, piece, node_of(scribe, piece->giver)));
    }
    return piece->giver == TUTTI_NOBODY ? reduction_stage(scribe->atlas) : 2;
}

static bool awaits(const struct tutti_scribe *scribe, const struct tutti_piece *piece, int node)
{
    return node != node_of(scribe, piece->home) && lies_on(scribe, piece->taker, node, 1) &&
           (piece->giver == TUTTI_NOBODY || node != node_of(scribe, piece->giver));
}

uint32_t tutti_piece_exchange(struct tutti_scribe *scribe, const struct tutti_piece *piece)
{
    struct tutti_draft draft;
    int node = node_of(scribe, scribe->rank);
    int gateway = gateway_on(scribe, piece, node);
    uint32_t stage = bring_home(scribe, piece, &draft);
    for (int turn = 1; scribe->rank == piece->home && turn < scribe->atlas->nodes; turn++) {
        int other = (node + turn) % scribe->atlas->nodes;
        if (awaits(scribe, piece, other)) {
            tutti_give(scribe, &draft, gateway_on(scribe, piece, other));
        }
    }
    if (gateway == piece->home) {
        share_in_node(scribe, piece, gateway, stage, &draft);
    } else if (awaits(scribe, piece, node)) {
        tutti_draft_begin(&draft, stage + 1, piece->bytes, TUTTI_NO_OP);
        if (scribe->rank == gateway) {
            tutti_take(scribe, &draft, piece->home);
        }
        share_in_node(scribe, piece, gateway, stage + 1, &draft);
    }
    return stage + (piece->taker == piece->home ? 1 : 3);
}

uint32_t tutti_tree_levels(int nodes)
{
    uint32_t levels = 0;
    for (int reach = TUTTI_TREE_RADIX; reach < nodes; reach *= TUTTI_TREE_RADIX) {
        levels++;
    }
    return levels;
}

/* A gateway at a level stands for this many nodes, from its own on. */
static int width_at(uint32_t level)
{
    int width = 1;
    while (level-- > 0) {
        width *= TUTTI_TREE_RADIX;
    }
    return width;
}

/* Gives to, or takes from, the gateways of a family at that level that have a part in the piece. */
static void deal(struct tutti_scribe *scribe, const struct tutti_piece *piece,
                 struct tutti_draft *draft, int first, uint32_t level, bool gives)
{
    int width = width_at(level);
    int end = (int)tutti_min(first + TUTTI_TREE_RADIX * width, scribe->atlas->nodes);
    for (int node = first; node < end; node += width) {
        if (lies_on(scribe, gives ? piece->taker : piece->giver, node, width)) {
            (gives ? tutti_give : tutti_take)(scribe, draft, gateway_on(scribe, piece, node));
        }
    }
}

/* For a gateway. Returns the highest level that it is at. At the top its draft then has the result.
 */
static uint32_t ascend(struct tutti_scribe *scribe, const struct tutti_piece *piece,
                       struct tutti_draft *draft)
{
    int node = node_of(scribe, scribe->rank);
    uint32_t top = tutti_tree_levels(scribe->atlas->nodes);
    for (uint32_t level = 0;; level++) {
        int head = node - node % width_at(level + 1);
        if (draft->haul.sources > 0 && level == top) {
            deal(scribe, piece, draft, 0, level, true);
        } else if (draft->haul.sources > 0) {
            tutti_give(scribe, draft, gateway_on(scribe, piece, head));
        }
        tutti_draft_end(scribe, draft);
        tutti_draft_begin(draft, level + 2, piece->bytes, op_for(scribe, false, level == top));
        if (level == top ? lies_on(scribe, piece->taker, node, width_at(level)) : node == head) {
            deal(scribe, piece, draft, head, level, false);
        }
        if (level == top || node != head) {
            return level;
        }
    }
}

static void descend(struct tutti_scribe *scribe, const struct tutti_piece *piece, uint32_t level,
                    struct tutti_draft *draft)
{
    int node = node_of(scribe, scribe->rank);
    uint32_t top = tutti_tree_levels(scribe->atlas->nodes);
    for (; lies_on(scribe, piece->taker, node, width_at(level)); level--) {
        if (level < top) {
            tutti_draft_begin(draft, 2 * top + 2 - level, piece->bytes, TUTTI_NO_OP);
            tutti_take(scribe, draft, gateway_on(scribe, piece, node - node % width_at(level + 1)));
        }
        if (level == 0) {
            return;
        }
        deal(scribe, piece, draft, node, level - 1, true);
        tutti_draft_end(scribe, draft);
    }
}

uint32_t tutti_piece_climb(struct tutti_scribe *scribe, const struct tutti_piece *piece)
{
    struct tutti_draft draft;
    int node = node_of(scribe, scribe->rank);
    int gateway = gateway_on(scribe, piece, node);
    uint32_t last = 2 * tutti_tree_levels(scribe->atlas->nodes) + 2;
    gather_in_node(scribe, piece, gateway, &draft);
    if (scribe->rank == gateway) {
        descend(scribe, piece, ascend(scribe, piece, &draft), &draft);
    }
    if (lies_on(scribe, piece->taker, node, 1)) {
        share_in_node(scribe, piece, gateway, last, &draft);
    }
    return last + 2;
}
