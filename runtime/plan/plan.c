/* Plans a collective on one node. Packets carry it if they fit and the cost model prefers them.
 * Otherwise it is a bulk call, and its kernel chooses between the staged and direct protocols. */
#include "runtime/plan/plan.h"

#include "base/system.h"
#include "kernels/abi/route.h"
#include "runtime/plan/signature.h"

enum {
    KIB = 1024,
    PIECE_ALIGNMENT = 512,          /* what one warp moves with one instruction */
    PACKET_BLOCK_LINES = 128,       /* the least that is worth one more block */
    PACKET_SPREAD_BLOCKS = 8,       /* a packet call fills this many before it takes more */
    BULK_BLOCK_BYTES = 16 * KIB,    /* the least that is worth one more block */
    SMALL_MESSAGE_BYTES = 32 * KIB, /* a larger message is faster on several blocks */
    /* Each step ends in a barrier and a fence, so long steps are faster. But the rings of long
     * steps stay in the cache only on a small grid. */
    STEP_BYTES = 128 * KIB,
    LONG_STEP_BYTES = 512 * KIB,
    LONG_STEP_BLOCKS = 8,
    /* One warp tile of two sources for each worker. A one-way step has only one phase, so a
     * remainder would leave most workers idle. */
    ONE_WAY_BYTES = (TUTTI_BULK_WARPS - 1) * TUTTI_WARP_TILE_BYTES / 2,
    /* The switch also carries a rank's own piece to it and back. That costs an all-gather or a
     * reduce-scatter one n-th of its bandwidth, so large ones do without. */
    MULTICAST_PIECEWISE_BYTES = 4096 * KIB,
};

static uint32_t clamp(uint64_t value, uint32_t most)
{
    return value < 1 ? 1 : (uint32_t)tutti_min(value, most);
}

struct tutti_planner tutti_planner_make(const struct tutti_dev_comm *dev_comm,
                                        const struct tutti_settings *settings,
                                        enum tutti_interconnect link, uint32_t max_blocks)
{
    return (struct tutti_planner){
        .dev_comm = dev_comm,
        .costs = &tutti_link_costs[link],
        .max_blocks = max_blocks,
        .forced = (int)settings->of[TUTTI_SET_PROTOCOL] - 1,
        .switch_reduces = !settings->of[TUTTI_SET_DETERMINISTIC],
        .deterministic_in = (uint32_t)(settings->of[TUTTI_SET_NCCL_ALGORITHMS] |
                                       settings->of[TUTTI_SET_NCCL_PROTOCOLS] |
                                       settings->of[TUTTI_SET_NCCL_KERNEL]),
        .one_hop_bytes = settings->of[TUTTI_SET_ONE_HOP_BYTES],
        .packet_bytes = settings->of[TUTTI_SET_PACKET_BYTES],
        .step_bytes = settings->of[TUTTI_SET_STEP_BYTES],
    };
}

static double cost_of(const struct tutti_planner *planner, tutti_protocol protocol,
                      struct tutti_route route)
{
    return tutti_cost_microseconds(planner->costs, protocol, &route, planner->dev_comm->ranks);
}

static struct tutti_route route_in_one_hop(const struct tutti_request *request, uint32_t ranks)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    struct tutti_span all = {0, (uint16_t)ranks};
    struct tutti_span root = {(uint16_t)request->root, 1};
    uint64_t bytes = tutti_request_bytes(request);
    return (struct tutti_route){
        .piece_bytes = bytes,
        .input_stride = shape->input_per_rank ? bytes : 0,
        .output_stride = shape->output_per_rank ? bytes : 0,
        .output_bytes = shape->output_per_rank ? bytes * ranks : bytes,
        .senders = shape->input == TUTTI_ROOT_ONLY ? root : all,
        .owners = shape->output == TUTTI_ROOT_ONLY ? root : all,
    };
}

/* Cuts the buffer into a piece for each owner. In bulk a root owns none, so that its link carries
 * the data only once. Returns the route as it is if it gains nothing by a second hop. */
static struct tutti_route route_in_two_hops(struct tutti_route route,
                                            const struct tutti_request *request, uint32_t ranks,
                                            bool in_bulk)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    bool rooted = tutti_has_root(shape);
    if (shape->input_per_rank || shape->output_per_rank || ranks < (rooted ? 3U : 2U) ||
        route.piece_bytes == 0) {
        return route;
    }
    route.receivers = route.owners;
    route.owners = (struct tutti_span){0, (uint16_t)ranks};
    if (rooted && in_bulk) {
        route.owners =
            (struct tutti_span){(uint16_t)((request->root + 1) % ranks), (uint16_t)(ranks - 1)};
        route.receivers = shape->reduces ? route.receivers : route.owners;
    }
    route.piece_bytes = tutti_round_up(tutti_divide_up(route.output_bytes, route.owners.count),
                                       in_bulk ? PIECE_ALIGNMENT : TUTTI_VECTOR_BYTES);
    route.input_stride = route.piece_bytes;
    route.output_stride = route.piece_bytes;
    return route;
}

/* Blocks take the lines of a piece in runs. */
static uint64_t packet_runs(const struct tutti_work *work)
{
    return tutti_divide_up(work->route.piece_bytes, (uint64_t)TUTTI_LINE_BYTES << work->run_shift);
}

/* The items of one run in the busiest phase, each of which can have a thread. */
static uint64_t packet_run_items(const struct tutti_work *work)
{
    const struct tutti_route *route = &work->route;
    uint64_t lines = 1U << work->run_shift;
    uint32_t widest =
        route->senders.count > route->owners.count ? route->senders.count : route->owners.count;
    return work->op != TUTTI_NO_OP && route->input_stride == 0
               ? lines
               : lines << tutti_log2_ceiling(widest);
}

/* A block that waits keeps a whole multiprocessor from the GEMMs, however few threads it has. So a
 * call spreads over a few blocks, which is faster, and then fills those before it takes more. */
static uint64_t packet_blocks(const struct tutti_work *work)
{
    uint64_t runs = packet_runs(work);
    uint64_t items = packet_run_items(work);
    uint64_t spread =
        tutti_min(tutti_divide_up(runs * items, PACKET_BLOCK_LINES), PACKET_SPREAD_BLOCKS);
    uint64_t filled = tutti_divide_up(
        runs, clamp((TUTTI_PACKET_THREADS - TUTTI_WARP_THREADS) / items, UINT32_MAX));
    return tutti_min(spread > filled ? spread : filled, runs);
}

uint32_t tutti_plan_packet_threads(const struct tutti_work *work)
{
    uint64_t items = tutti_divide_up(packet_runs(work), work->blocks) * packet_run_items(work);
    uint64_t warps = tutti_divide_up(items, TUTTI_WARP_THREADS);
    return (1 + clamp(warps, TUTTI_PACKET_THREADS / TUTTI_WARP_THREADS - 1)) * TUTTI_WARP_THREADS;
}

/* The larger of a rank's two buffers. */
static uint64_t size_of(const struct tutti_route *route)
{
    bool scatters = !tutti_route_has_two_hops(route) && route->input_stride != 0;
    return scatters ? route->input_stride * route->owners.count : route->output_bytes;
}

/* Flags take half of a lane, and the hops share the rest. */
static bool fits_packets(const struct tutti_dev_comm *dev_comm, struct tutti_route route)
{
    uint32_t hops = tutti_route_has_two_hops(&route) ? 2 : 1;
    return route.piece_bytes <= dev_comm->packet_lane_bytes / 2 / hops;
}

static struct tutti_route packet_route(const struct tutti_planner *planner,
                                       const struct tutti_request *request,
                                       struct tutti_route one_hop)
{
    struct tutti_route two_hops =
        route_in_two_hops(one_hop, request, planner->dev_comm->ranks, false);
    bool is_better =
        planner->one_hop_bytes != TUTTI_UNSET
            ? one_hop.piece_bytes <= (uint64_t)planner->one_hop_bytes
            : cost_of(planner, TUTTI_PACKET, one_hop) <= cost_of(planner, TUTTI_PACKET, two_hops);
    return is_better && fits_packets(planner->dev_comm, one_hop) ? one_hop : two_hops;
}

/* Only the kernels can tell whether all ranks' buffers are in windows. So packets must beat the
 * mean of the two protocols that could take their place. Bytes that are not whole vectors slow
 * both down, so then packets need only beat the staged one. */
static bool wants_packets(const struct tutti_planner *planner, const struct tutti_request *request,
                          struct tutti_route one_hop, struct tutti_route route)
{
    if (planner->forced != TUTTI_UNSET) {
        return planner->forced == TUTTI_PACKET;
    }
    if (planner->packet_bytes != TUTTI_UNSET) {
        return size_of(&one_hop) <= (uint64_t)planner->packet_bytes;
    }
    struct tutti_route bulk = route_in_two_hops(one_hop, request, planner->dev_comm->ranks, true);
    tutti_protocol other =
        one_hop.piece_bytes % TUTTI_VECTOR_BYTES == 0 ? TUTTI_DIRECT : TUTTI_STAGED;
    return 2 * cost_of(planner, TUTTI_PACKET, route) <=
           cost_of(planner, TUTTI_STAGED, bulk) + cost_of(planner, other, bulk);
}

static bool plan_packets(const struct tutti_planner *planner, const struct tutti_request *request,
                         uint32_t max_blocks, struct tutti_work *work)
{
    struct tutti_route route = packet_route(planner, request, work->route);
    if (!fits_packets(planner->dev_comm, route) ||
        (route.piece_bytes > 0 && !wants_packets(planner, request, work->route, route))) {
        return false;
    }
    work->route = route;
    work->is_packet = true;
    work->run_shift = (uint8_t)tutti_log2_ceiling((uint32_t)tutti_min(
        tutti_divide_up(route.piece_bytes, TUTTI_LINE_BYTES), TUTTI_WARP_THREADS));
    work->blocks = (uint8_t)clamp(packet_blocks(work), max_blocks);
    return true;
}

/* The switch returns a sum in the element type. Dividing that afterwards is exact only by a power
 * of two, and a float16 sum can overflow where the average would not. */
static bool switch_can_reduce(const struct tutti_planner *planner,
                              const struct tutti_request *request)
{
    uint32_t ranks = planner->dev_comm->ranks;
    bool wide_range = request->type == TUTTI_FLOAT32 || request->type == TUTTI_BFLOAT16;
    if (request->op == TUTTI_AVERAGE) {
        return planner->switch_reduces && wide_range && tutti_is_power_of_two(ranks);
    }
    return planner->switch_reduces && request->op == TUTTI_SUM &&
           (wide_range || request->type == TUTTI_FLOAT16);
}

static bool must_sum_in_rank_order(const struct tutti_planner *planner,
                                   const struct tutti_request *request)
{
    static const uint32_t bits[TUTTI_KINDS] = {
        [TUTTI_ALL_REDUCE] = TUTTI_IN_ALL_REDUCE,
        [TUTTI_REDUCE] = TUTTI_IN_REDUCE,
        [TUTTI_REDUCE_SCATTER] = TUTTI_IN_REDUCE_SCATTER,
    };
    uint32_t collectives =
        request->deterministic ? TUTTI_IN_EVERY_REDUCTION : planner->deterministic_in;
    return (collectives & bits[request->kind]) != 0;
}

static bool wants_multicast(const struct tutti_planner *planner,
                            const struct tutti_request *request, uint64_t size)
{
    bool forced =
        planner->forced == TUTTI_STAGED_MULTICAST || planner->forced == TUTTI_DIRECT_MULTICAST;
    if (planner->dev_comm->multicast == NULL || (planner->forced != TUTTI_UNSET && !forced) ||
        must_sum_in_rank_order(planner, request) ||
        (tutti_shapes[request->kind].reduces && !switch_can_reduce(planner, request))) {
        return false;
    }
    if (request->kind == TUTTI_ALL_GATHER || request->kind == TUTTI_REDUCE_SCATTER) {
        return forced || size <= MULTICAST_PIECEWISE_BYTES;
    }
    return request->kind == TUTTI_ALL_REDUCE || request->kind == TUTTI_BROADCAST;
}

/* Cuts each block's share of a piece into equal chunks. A share that fits the four slots of a ring
 * goes in one round, and takes the shorter lag since it has nothing to overlap a signal with. */
static void plan_rounds(const struct tutti_planner *planner, struct tutti_work *work)
{
    const uint64_t slots = 4;
    const struct tutti_dev_comm *dev_comm = planner->dev_comm;
    uint64_t rings =
        tutti_route_rings(dev_comm, &work->route) * tutti_route_lanes(dev_comm, &work->route);
    uint64_t wanted = planner->step_bytes != TUTTI_UNSET ? (uint64_t)planner->step_bytes
                      : work->blocks <= LONG_STEP_BLOCKS ? LONG_STEP_BYTES
                                                         : STEP_BYTES;
    uint64_t room = dev_comm->staging_bytes / (slots * work->blocks);
    uint64_t step = dev_comm->ranks > 1 ? tutti_min(wanted, room) : wanted; /* one stages nothing */
    uint64_t share = tutti_divide_up(work->route.piece_bytes, work->blocks);
    uint64_t alignment = step / rings >= PIECE_ALIGNMENT ? PIECE_ALIGNMENT : TUTTI_VECTOR_BYTES;
    uint64_t chunk = step / rings / alignment * alignment;
    if (tutti_route_is_one_way(&work->route) && chunk > ONE_WAY_BYTES) {
        chunk -= chunk % ONE_WAY_BYTES;
    }
    work->lag = share <= slots * chunk ? 1 : 2;
    work->rounds = work->lag == 1 ? 1 : (uint32_t)tutti_divide_up(share, chunk);
    work->chunk_bytes = (uint32_t)tutti_round_up(tutti_divide_up(share, work->rounds), alignment);
    work->steps = work->rounds + (tutti_route_has_two_hops(&work->route) ? 2 : 1) * work->lag;
}

/* Giving each worker one contiguous run of tiles needs the fewest address computations. But only a
 * sum in registers is about as fast as a copy, so for other reductions each worker gets a run of
 * every phase. Ranks need not agree on it. */
static uint8_t turns_for(const struct tutti_dev_comm *dev_comm, const struct tutti_work *work)
{
    struct tutti_reduction reduction = {
        .type = work->type, .op = work->op, .ranks = dev_comm->ranks};
    if (work->op == TUTTI_NO_OP || !tutti_span_has_me(dev_comm, work->route.owners) ||
        (!work->staged_multicast && tutti_reduces_in_registers(reduction, dev_comm->ranks))) {
        return 1;
    }
    return tutti_route_has_two_hops(&work->route) ? 3 : 2;
}

static void plan_bulk(const struct tutti_planner *planner, const struct tutti_request *request,
                      uint32_t max_blocks, struct tutti_work *work)
{
    uint64_t size = size_of(&work->route);
    work->staged_multicast = wants_multicast(planner, request, size);
    if (!work->staged_multicast || request->kind != TUTTI_BROADCAST) {
        work->route = route_in_two_hops(work->route, request, planner->dev_comm->ranks, true);
    }
    work->blocks = (uint8_t)clamp(tutti_divide_up(size, BULK_BLOCK_BYTES), max_blocks);
    work->turns = turns_for(planner->dev_comm, work);
    work->offers_direct = planner->forced == TUTTI_UNSET || planner->forced == TUTTI_DIRECT ||
                          planner->forced == TUTTI_DIRECT_MULTICAST;
    work->direct_multicast =
        work->staged_multicast && tutti_request_bytes(request) % TUTTI_VECTOR_BYTES == 0;
    plan_rounds(planner, work);
}

uint32_t tutti_plan_block_limit(const struct tutti_planner *planner,
                                const struct tutti_request *request)
{
    return request->max_blocks > 0 ? clamp(request->max_blocks, planner->max_blocks)
                                   : planner->max_blocks;
}

struct tutti_work tutti_plan(const struct tutti_planner *planner,
                             const struct tutti_request *request)
{
    uint32_t max_blocks = tutti_plan_block_limit(planner, request);
    struct tutti_work work = tutti_work_for(request, planner->dev_comm->rank);
    work.route = route_in_one_hop(request, planner->dev_comm->ranks);
    if (!plan_packets(planner, request, max_blocks, &work)) {
        plan_bulk(planner, request, max_blocks, &work);
    }
    work.signature = tutti_signature_of(request, &work);
    return work;
}

uint32_t tutti_plan_small_p2p_threads(const struct tutti_planner *planner, uint32_t messages,
                                      uint64_t largest)
{
    uint64_t warps = tutti_divide_up(largest, TUTTI_WARP_THREADS * TUTTI_LINE_BYTES);
    if (messages > planner->max_blocks || largest > SMALL_MESSAGE_BYTES ||
        tutti_message_chunks(largest) > planner->dev_comm->ring_slots) {
        return 0;
    }
    return clamp(warps, TUTTI_PACKET_THREADS / TUTTI_WARP_THREADS) * TUTTI_WARP_THREADS;
}

uint32_t tutti_plan_p2p_blocks(const struct tutti_planner *planner, uint64_t chunks)
{
    return clamp(tutti_divide_up(chunks, 4), planner->max_blocks);
}

double tutti_plan_microseconds(const struct tutti_planner *planner,
                               const struct tutti_request *request)
{
    struct tutti_route message = {
        .piece_bytes = tutti_request_bytes(request), .senders = {0, 1}, .owners = {0, 1}};
    if (!tutti_is_collective(request->kind)) {
        return cost_of(planner, TUTTI_STAGED, message);
    }
    struct tutti_work work = tutti_plan(planner, request);
    return cost_of(planner, work.is_packet ? TUTTI_PACKET : TUTTI_STAGED, work.route);
}
