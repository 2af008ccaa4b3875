/* The cost model's figures and its formula. docs/performance.md shows both. */
#include "runtime/plan/costs.h"

#include "kernels/abi/route.h"

enum {
    BLOCK_GB_PER_SECOND = 48 /* what one of an H200's multiprocessors can copy */
};

/* A packet's flags count as bytes on the link. On NVLink its small stores also fill the link less
 * well than whole lines do. */
const struct tutti_costs tutti_link_costs[TUTTI_INTERCONNECTS] = {
    [TUTTI_OVER_NVLINK] =
        {.name = "NVLink",
         .source = "published bandwidth; the rest is estimated",
         .of = {{2, 0.7, 200}, {2, 3, 370}, {5.5, 0, 370}, [TUTTI_DENSE_PACKET] = {3, 0.7, 370}}},
    [TUTTI_OVER_PCIE] = {.name = "PCIe",
                         .source = "measured bandwidth; the rest is estimated",
                         .of = {{2, 3, 10}, {2, 8, 20}, {18, 0, 20}}},
    [TUTTI_OVER_ONE_GPU] = {.name = "one GPU",
                            .source = "measured on an H200 under MPS",
                            .is_shared = true,
                            .of = {{2, 0.8, 1100},
                                   {6, 4, 1170},
                                   {9.5, 0, 3300},
                                   [TUTTI_DENSE_PACKET] = {5.5, 1.5, 1300}}},
    [TUTTI_OVER_HOST] = {.name = "host",
                         .source = "measured with a core a rank",
                         .of = {{0, 0.55, 0.22}, {0, 0.7, 4.5}, {1.4, 0, 4.5}}},
};

/* An alias fence counts as a microsecond. The bandwidth follows from the 480 GB/s of bus bandwidth
 * that is reported for an all-reduce on eight H100s. */
const struct tutti_costs tutti_multicast_costs = {
    .name = "NVSwitch multicast",
    .source = "published bandwidth; the rest is estimated",
    .is_multicast = true,
    .of = {[TUTTI_STAGED] = {2, 4, 310}, [TUTTI_DIRECT] = {7.5, 0, 310}}};

/* The pieces that the busiest rank sends or receives in one hop between those spans. */
static uint32_t pieces_of(struct tutti_span from, struct tutti_span to, uint32_t ranks)
{
    return (uint32_t)tutti_min(from.count > to.count ? from.count : to.count, ranks - 1);
}

/* The switch also carries a rank's own piece to it and back. */
static uint32_t pieces_on_link(const struct tutti_costs *costs, const struct tutti_route *route,
                               uint32_t ranks)
{
    bool two_hops = tutti_route_has_two_hops(route);
    if (costs->is_multicast) {
        return route->senders.count + two_hops;
    }
    /* Where a root owns no piece, the two hops use different links at the same time. */
    return pieces_of(route->senders, route->owners, ranks) +
           (two_hops && route->owners.count == ranks
                ? pieces_of(route->owners, route->receivers, ranks)
                : 0);
}

/* The bytes that are stored for each byte of data. */
static double bytes_with_flags(tutti_protocol protocol)
{
    return protocol == TUTTI_PACKET ? 2 : protocol == TUTTI_DENSE_PACKET ? 16.0 / 12 : 1;
}

/* The pieces that the busiest rank's blocks store, or load if those are more. */
static double pieces_in_blocks(const struct tutti_costs *costs, tutti_protocol protocol,
                               const struct tutti_route *route, uint32_t ranks, bool reduces)
{
    if (protocol == TUTTI_DENSE_PACKET) {
        bool two_hops = tutti_route_has_two_hops(route);
        return (two_hops ? 2 : 1) * ranks * bytes_with_flags(protocol) +
               (reduces && !two_hops ? 1 : ranks);
    }
    if (protocol == TUTTI_DIRECT) {
        return costs->is_multicast ? 1 : 1 + pieces_of(route->senders, route->owners, ranks);
    }
    uint32_t to_rings = !costs->is_multicast ? pieces_on_link(costs, route, ranks)
                        : reduces            ? ranks
                                             : 1;
    uint32_t from_rings = tutti_route_has_two_hops(route) ? route->owners.count - 1U
                          : reduces                       ? 0
                                                          : route->senders.count - 1U;
    return to_rings + from_rings + 1;
}

static double latency_of(const struct tutti_cost *cost, const struct tutti_route *route)
{
    return cost->start + (tutti_route_has_two_hops(route) ? 2 : 1) * cost->hop;
}

double tutti_cost_microseconds(const struct tutti_costs *costs, tutti_protocol protocol,
                               const struct tutti_route *route, uint32_t ranks)
{
    const struct tutti_cost *cost = &costs->of[protocol];
    double bytes = (double)route->piece_bytes * pieces_on_link(costs, route, ranks) *
                   bytes_with_flags(protocol);
    return latency_of(cost, route) +
           bytes * (costs->is_shared ? ranks : 1) / (cost->gb_per_second * 1e3);
}

double tutti_cost_on_blocks(const struct tutti_costs *costs, tutti_protocol protocol,
                            const struct tutti_route *route, uint32_t ranks, bool reduces,
                            uint32_t blocks)
{
    double on_link = tutti_cost_microseconds(costs, protocol, route, ranks);
    double bytes =
        (double)route->piece_bytes * pieces_in_blocks(costs, protocol, route, ranks, reduces);
    double in_blocks =
        latency_of(&costs->of[protocol], route) + bytes / (blocks * (BLOCK_GB_PER_SECOND * 1e3));
    return on_link > in_blocks ? on_link : in_blocks;
}
