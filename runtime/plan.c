#include "runtime/plan.h"

#include "base/system.h"
#include "kernels/route.h"

enum {
    KIB = 1024,
    PIECE_ALIGNMENT = 512,       /* what one warp moves with one instruction */
    PACKET_BLOCK_LINES = 128,    /* a call spreads over more blocks before its blocks grow */
    BULK_BLOCK_BYTES = 16 * KIB, /* the least that is worth one more block */
    /* The switch also carries a rank's own piece to it and back. That costs an all-gather or a
     * reduce-scatter one n-th of its bandwidth, so large ones do without. */
    MULTICAST_PIECEWISE_BYTES = 4096 * KIB,
};

static uint64_t setting_or(const struct tutti_settings *settings, enum tutti_setting setting,
                           uint64_t otherwise)
{
    return settings->of[setting] != TUTTI_UNSET ? (uint64_t)settings->of[setting] : otherwise;
}

static uint32_t clamp(uint64_t value, uint32_t most)
{
    return value < 1 ? 1 : (uint32_t)tutti_min(value, most);
}

struct tutti_planner tutti_planner_make(const struct tutti_world *world,
                                        const struct tutti_settings *settings, bool on_gpu,
                                        uint32_t max_blocks)
{
    /* One hop sends ranks - 1 copies where two hops send fewer than 2. */
    uint64_t extra_copies = world->ranks > 2 ? world->ranks - 2 : 0;
    uint64_t one_hop = extra_copies > 0 ? 96 * (uint64_t)KIB / extra_copies : UINT64_MAX;
    /* Flags double the bytes, and two ranks put the fewest on a link. */
    uint64_t packets = !on_gpu ? 256 : world->ranks == 2 ? 1024 * KIB : 512 * KIB;
    return (struct tutti_planner){
        .world = world,
        .on_gpu = on_gpu,
        .max_blocks = max_blocks,
        .forced = (int)settings->of[TUTTI_SET_PROTOCOL] - 1,
        .switch_reduces = !settings->of[TUTTI_SET_DETERMINISTIC],
        .one_hop_bytes = setting_or(settings, TUTTI_SET_ONE_HOP_BYTES, one_hop),
        .packet_bytes = setting_or(settings, TUTTI_SET_PACKET_BYTES, packets),
        .step_bytes = setting_or(settings, TUTTI_SET_STEP_BYTES, on_gpu ? 64 * KIB : 256 * KIB),
    };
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

/* The lines that the busiest phase can spread over threads. */
static uint64_t packet_items(const struct tutti_work *work)
{
    const struct tutti_route *route = &work->route;
    uint64_t lines = tutti_divide_up(route->piece_bytes, TUTTI_LINE_BYTES);
    uint32_t widest =
        route->senders.count > route->owners.count ? route->senders.count : route->owners.count;
    return work->op != TUTTI_NO_OP && route->input_stride == 0 ? lines : lines * widest;
}

uint32_t tutti_plan_packet_threads(const struct tutti_work *work)
{
    uint64_t warps =
        tutti_divide_up(packet_items(work), (uint64_t)work->blocks * TUTTI_WARP_THREADS);
    return (1 + clamp(warps, TUTTI_PACKET_THREADS / TUTTI_WARP_THREADS - 1)) * TUTTI_WARP_THREADS;
}

/* The larger of a rank's two buffers. */
static uint64_t size_of(const struct tutti_route *route)
{
    bool scatters = !tutti_route_has_two_hops(route) && route->input_stride != 0;
    return scatters ? route->input_stride * route->owners.count : route->output_bytes;
}

static bool plan_packets(const struct tutti_planner *planner, const struct tutti_request *request,
                         uint32_t max_blocks, struct tutti_work *work)
{
    uint64_t room = planner->world->packet_lane_bytes / 2;
    struct tutti_route route = work->route;
    bool wanted = planner->forced == TUTTI_UNSET ? size_of(&route) <= planner->packet_bytes
                                                 : planner->forced == TUTTI_PACKET;
    if (route.piece_bytes > tutti_min(planner->one_hop_bytes, room)) {
        route = route_in_two_hops(route, request, planner->world->ranks, false);
    }
    if (route.piece_bytes > 0 && (!wanted || route.piece_bytes > room)) {
        return false;
    }
    work->route = route;
    work->is_packet = true;
    work->blocks =
        (uint8_t)clamp(tutti_divide_up(packet_items(work), PACKET_BLOCK_LINES), max_blocks);
    return true;
}

/* The switch returns a sum in the element type. Dividing that afterwards is exact only by a power
 * of two, and a float16 sum can overflow where the average would not. */
static bool switch_can_reduce(const struct tutti_planner *planner,
                              const struct tutti_request *request)
{
    uint32_t ranks = planner->world->ranks;
    bool wide_range = request->type == TUTTI_FLOAT32 || request->type == TUTTI_BFLOAT16;
    if (request->op == TUTTI_AVERAGE) {
        return planner->switch_reduces && wide_range && (ranks & (ranks - 1)) == 0;
    }
    return planner->switch_reduces && request->op == TUTTI_SUM &&
           (wide_range || request->type == TUTTI_FLOAT16);
}

static bool wants_multicast(const struct tutti_planner *planner,
                            const struct tutti_request *request, uint64_t size)
{
    bool forced =
        planner->forced == TUTTI_STAGED_MULTICAST || planner->forced == TUTTI_DIRECT_MULTICAST;
    if (planner->world->multicast == NULL || (planner->forced != TUTTI_UNSET && !forced) ||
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
    const struct tutti_world *world = planner->world;
    uint64_t rings =
        (tutti_route_has_two_hops(&work->route) ? 2 : 1) * tutti_route_lanes(world, &work->route);
    uint64_t step = tutti_min(planner->step_bytes, world->staging_bytes / (slots * work->blocks));
    uint64_t share = tutti_divide_up(work->route.piece_bytes, work->blocks);
    uint64_t alignment = step / rings >= PIECE_ALIGNMENT ? PIECE_ALIGNMENT : TUTTI_VECTOR_BYTES;
    uint64_t chunk = step / rings / alignment * alignment;
    work->lag = share <= slots * chunk ? 1 : 2;
    work->rounds = work->lag == 1 ? 1 : (uint32_t)tutti_divide_up(share, chunk);
    work->chunk_bytes = (uint32_t)tutti_round_up(tutti_divide_up(share, work->rounds), alignment);
}

static void plan_bulk(const struct tutti_planner *planner, const struct tutti_request *request,
                      uint32_t max_blocks, struct tutti_work *work)
{
    uint64_t size = size_of(&work->route);
    work->staged_multicast = wants_multicast(planner, request, size);
    if (!work->staged_multicast || request->kind != TUTTI_BROADCAST) {
        work->route = route_in_two_hops(work->route, request, planner->world->ranks, true);
    }
    work->blocks = (uint8_t)clamp(tutti_divide_up(size, BULK_BLOCK_BYTES), max_blocks);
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
    struct tutti_work work = tutti_work_for(request);
    work.route = route_in_one_hop(request, planner->world->ranks);
    if (!plan_packets(planner, request, max_blocks, &work)) {
        plan_bulk(planner, request, max_blocks, &work);
    }
    work.signature = tutti_signature_of(request, &work);
    return work;
}

uint32_t tutti_plan_transfer_blocks(const struct tutti_planner *planner, uint64_t chunks)
{
    return clamp(tutti_divide_up(chunks, 4), planner->max_blocks);
}

double tutti_plan_microseconds(const struct tutti_planner *planner,
                               const struct tutti_request *request)
{
    const double hop = 2.5;
    const double bytes_per_microsecond = 370e3;
    if (!tutti_is_collective(request->kind)) {
        return hop + (double)tutti_request_bytes(request) / bytes_per_microsecond;
    }
    struct tutti_work work = tutti_plan(planner, request);
    double hops = tutti_route_has_two_hops(&work.route) ? 2 : 1;
    double pieces = (planner->world->ranks - 1) * (request->kind == TUTTI_ALL_REDUCE ? hops : 1);
    double bytes = pieces * (double)work.route.piece_bytes * (work.is_packet ? 2 : 1);
    return hops * hop + bytes / bytes_per_microsecond;
}
