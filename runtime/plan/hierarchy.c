/* Cuts a collective into pieces, and chooses the way of algorithms.h in which they travel. */
#include "runtime/plan/hierarchy.h"

#include "base/system.h"
#include "runtime/plan/algorithms.h"
#include "runtime/plan/signature.h"

enum {
    /* Up to here steps cost more than bytes, so a buffer stays whole and climbs the tree. */
    SMALL_BYTES = 64 << 10,
    PIECE_ALIGNMENT = 512
};

/* How a collective is cut into pieces, and how they travel. */
struct cut {
    uint32_t (*travel)(struct tutti_builder *builder, const struct tutti_piece *piece);
    struct tutti_needs needs;
    int slices; /* of a buffer; each passes through the ranks of one index on all nodes */
    int owners; /* the nodes that own a piece of each slice */
};

static bool is_per_rank(const struct tutti_request *request)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    return (shape->input_per_rank || shape->output_per_rank) && request->count > 0;
}

/* Between two nodes the tree also moves the fewest bytes. A root's node owns no piece, so
 * that its links carry the data once. */
static struct cut cut_buffer(const struct tutti_node_map *map, const struct tutti_request *request)
{
    uint64_t bytes = tutti_request_bytes(request);
    uint32_t nodes = (uint32_t)map->nodes;
    uint32_t levels = tutti_tree_levels(map->nodes);
    uint32_t top = (uint32_t)tutti_min(nodes, TUTTI_TREE_RADIX);
    struct cut cut = {.travel = tutti_piece_tree,
                      .needs = {.depot_rings = top + (TUTTI_TREE_RADIX + 2) * levels,
                                .heap_rings = 2 + 2 * levels},
                      .slices = bytes > SMALL_BYTES ? map->smallest : 1,
                      .owners = 1};
    if (bytes > SMALL_BYTES && nodes > 2) {
        cut.travel = tutti_piece_exchange;
        cut.needs = (struct tutti_needs){.depot_rings = 3 * nodes, .heap_rings = 2 * nodes};
        cut.owners = map->nodes - tutti_has_root(&tutti_shapes[request->kind]);
    }
    uint32_t pieces = (uint32_t)(cut.slices * cut.owners);
    cut.needs.pieces = pieces;
    cut.needs.piece_bytes =
        pieces > 1 ? tutti_round_up(tutti_divide_up(bytes, pieces), PIECE_ALIGNMENT) : bytes;
    return cut;
}

static struct cut cut_by_rank(const struct tutti_node_map *map, const struct tutti_request *request)
{
    uint32_t nodes = (uint32_t)map->nodes;
    uint32_t per_gateway = nodes * (uint32_t)tutti_divide_up(map->largest, map->smallest);
    bool is_exchange = request->kind == TUTTI_ALL_GATHER || request->kind == TUTTI_REDUCE_SCATTER;
    struct tutti_needs needs = {
        .piece_bytes = tutti_request_bytes(request),
        .pieces = (uint32_t)map->ranks,
        .depot_rings = is_exchange ? per_gateway + nodes : 2 * (uint32_t)map->ranks,
        .heap_rings = is_exchange ? per_gateway + 2 + nodes / TUTTI_NODE_RANKS : 1,
    };
    return (struct cut){.travel = is_exchange ? tutti_piece_exchange : tutti_piece_pass,
                        .needs = needs};
}

static uint32_t move_buffer(struct tutti_builder *builder, const struct tutti_request *request,
                            struct cut cut)
{
    const struct tutti_node_map *map = builder->map;
    bool has_data = request->count > 0;
    int skipped = cut.owners == map->nodes - 1 ? map->locations[request->root].node : map->nodes;
    uint32_t stages = 0;
    for (int index = 0; index < cut.slices * cut.owners; index++) {
        int node = index % cut.owners;
        uint64_t offset = (uint64_t)index * cut.needs.piece_bytes;
        struct tutti_piece piece = {
            .input = offset,
            .output = offset,
            .bytes = tutti_clip(tutti_request_bytes(request), offset, cut.needs.piece_bytes),
            .owner = tutti_node_members(map, node + (node >= skipped))[index / cut.owners],
            .source =
                has_data && request->kind == TUTTI_BROADCAST ? request->root : TUTTI_ALL_RANKS,
            .destination =
                has_data && request->kind == TUTTI_REDUCE ? request->root : TUTTI_ALL_RANKS,
        };
        if (piece.bytes > 0 || index == 0) {
            stages = cut.travel(builder, &piece);
        }
    }
    return stages;
}

/* A shard's owner is the rank that gives it to an all-gather, or gets it from a reduce-scatter. */
static uint32_t move_shards(struct tutti_builder *builder, const struct tutti_request *request)
{
    uint64_t bytes = tutti_request_bytes(request);
    uint32_t stages = 0;
    for (int rank = 0; rank < builder->map->ranks; rank++) {
        bool gathers = request->kind == TUTTI_ALL_GATHER;
        struct tutti_piece piece = {.input = gathers ? 0 : (uint64_t)rank * bytes,
                                    .output = gathers ? (uint64_t)rank * bytes : 0,
                                    .bytes = bytes,
                                    .owner = rank,
                                    .source = gathers ? rank : TUTTI_ALL_RANKS,
                                    .destination = gathers ? TUTTI_ALL_RANKS : rank};
        stages = tutti_piece_exchange(builder, &piece);
    }
    return stages;
}

/* Adds the piece that one rank has for another, if this kind of call has one. */
static void pass(struct tutti_builder *builder, const struct tutti_request *request, int source,
                 int destination)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    uint64_t bytes = tutti_request_bytes(request);
    struct tutti_piece piece = {.input = shape->input_per_rank ? (uint64_t)destination * bytes : 0,
                                .output = shape->output_per_rank ? (uint64_t)source * bytes : 0,
                                .bytes = bytes,
                                .owner = source,
                                .source = source,
                                .destination = destination};
    if ((shape->input != TUTTI_ROOT_ONLY || source == request->root) &&
        (shape->output != TUTTI_ROOT_ONLY || destination == request->root)) {
        tutti_piece_pass(builder, &piece);
    }
}

/* Each rank starts after itself, so that they do not all send to the same peer at once. */
static uint32_t move_pairs(struct tutti_builder *builder, const struct tutti_request *request)
{
    int ranks = builder->map->ranks;
    pass(builder, request, builder->rank, builder->rank);
    for (int turn = 1; turn < ranks; turn++) {
        pass(builder, request, builder->rank, (builder->rank + turn) % ranks);
        pass(builder, request, (builder->rank + ranks - turn) % ranks, builder->rank);
    }
    return 2;
}

/* Nodes that are in different calls may send each other nothing, and would wait for ever. So in
 * every call each node sends a header to the next, and some node sees a signature that differs. */
static void add_header_ring(struct tutti_builder *builder, uint32_t stage)
{
    const struct tutti_node_map *map = builder->map;
    struct tutti_location location = map->locations[builder->rank];
    if (location.index == 0) {
        int previous = (location.node + map->nodes - 1) % map->nodes;
        tutti_add_header(builder, *tutti_node_members(map, (location.node + 1) % map->nodes), true,
                         stage);
        tutti_add_header(builder, *tutti_node_members(map, previous), false, stage);
    }
}

tutti_status tutti_plan_hierarchy(struct tutti_builder *builder,
                                  const struct tutti_request *request, uint32_t max_blocks,
                                  struct tutti_words *items, struct tutti_error *error)
{
    const struct tutti_node_map *map = builder->map;
    struct cut cut = is_per_rank(request) ? cut_by_rank(map, request) : cut_buffer(map, request);
    struct tutti_work work = tutti_work_for(request, (uint32_t)builder->rank);
    work.route.piece_bytes = tutti_request_bytes(request);
    work.route.output_bytes = request->output.bytes;
    /* The signature between nodes leaves the grid out, since that may differ from node to node. */
    struct tutti_pair signature = tutti_signature_of(request, &work);
    work.blocks = (uint8_t)max_blocks;
    TUTTI_TRY(tutti_builder_begin(builder, work, cut.needs, error));
    builder->relay.net_op.signature = signature;
    builder->relay.work.signature = tutti_signature_of(request, &builder->relay.work);

    /* Stage 0 gathers inside the node, and is also when the scalars of a scaled sum travel. */
    bool gathers = !is_per_rank(request) || request->kind == TUTTI_REDUCE_SCATTER;
    builder->idle_stages = gathers && map->largest == 1 && request->op != TUTTI_SCALED_SUM;
    uint32_t stages = !is_per_rank(request)            ? move_buffer(builder, request, cut)
                      : cut.travel == tutti_piece_pass ? move_pairs(builder, request)
                                                       : move_shards(builder, request);
    add_header_ring(builder, gathers);
    tutti_builder_end(builder, stages, items);
    return TUTTI_OK;
}

double tutti_hierarchy_microseconds(const struct tutti_node_map *map, int rank,
                                    const struct tutti_request *request)
{
    const double hop = 8;
    const double bytes_per_microsecond = 45e3;
    double bytes = (double)(request->input.bytes > request->output.bytes ? request->input.bytes
                                                                         : request->output.bytes);
    if (!tutti_is_collective(request->kind)) {
        bool is_far = map->locations[request->root].node != map->locations[rank].node;
        return is_far ? hop + bytes / bytes_per_microsecond : 0;
    }
    bool is_shared = !is_per_rank(request) || cut_by_rank(map, request).travel != tutti_piece_pass;
    double hops = request->kind == TUTTI_ALL_REDUCE ? 2 : 1;
    bytes *= (map->nodes - 1.0) / map->nodes / (is_shared ? map->smallest : 1);
    return map->nodes > 1 ? hops * (hop + bytes / bytes_per_microsecond) : 0;
}
