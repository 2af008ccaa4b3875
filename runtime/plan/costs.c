/* The cost model's figures and its formula. docs/performance.md shows both. */
#include "runtime/plan/costs.h"

#include "kernels/abi/route.h"

/* A packet's flags count as bytes on the link. On NVLink its small stores also fill the link less
 * well than whole lines do. */
const struct tutti_costs tutti_link_costs[TUTTI_INTERCONNECTS] = {
    [TUTTI_OVER_NVLINK] = {.name = "NVLink",
                           .source = "published bandwidth; the rest is estimated",
                           .of = {{2, 0.7, 200}, {2, 3, 370}, {5.5, 0, 370}}},
    [TUTTI_OVER_PCIE] = {.name = "PCIe",
                         .source = "measured bandwidth; the rest is estimated",
                         .of = {{2, 3, 10}, {2, 8, 20}, {18, 0, 20}}},
    [TUTTI_OVER_ONE_GPU] = {.name = "one GPU",
                            .source = "measured on an H200 under MPS",
                            .is_shared = true,
                            .of = {{2, 0.8, 1100}, {6, 4, 1170}, {7.8, 0, 3300}}},
    [TUTTI_OVER_HOST] = {.name = "host",
                         .source = "measured with a core a rank",
                         .of = {{0, 0.55, 0.22}, {0, 0.7, 4.5}, {1.4, 0, 4.5}}},
};

/* The pieces that the busiest rank sends or receives in one hop between those spans. */
static uint32_t pieces_of(struct tutti_span from, struct tutti_span to, uint32_t ranks)
{
    return (uint32_t)tutti_min(from.count > to.count ? from.count : to.count, ranks - 1);
}

double tutti_cost_microseconds(const struct tutti_costs *costs, tutti_protocol protocol,
                               const struct tutti_route *route, uint32_t ranks)
{
    const struct tutti_cost *cost = &costs->of[protocol];
    bool two_hops = tutti_route_has_two_hops(route);
    uint32_t pieces = pieces_of(route->senders, route->owners, ranks);
    /* Where a root owns no piece, the two hops use different links at the same time. */
    if (two_hops && route->owners.count == ranks) {
        pieces += pieces_of(route->owners, route->receivers, ranks);
    }
    double bytes = (double)route->piece_bytes * pieces * (protocol == TUTTI_PACKET ? 2 : 1);
    return cost->start + (two_hops ? 2 : 1) * cost->hop +
           bytes * (costs->is_shared ? ranks : 1) / (cost->gb_per_second * 1e3);
}
