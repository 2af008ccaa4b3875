/* Turns a request into a work: its route, its protocol and its grid. Every rank must come to the
 * same, so they depend on nothing but the request's shape and what the ranks have agreed. */
#pragma once

#include "base/settings.h"
#include "runtime/plan/costs.h"
#include "runtime/plan/request.h"

struct tutti_planner {
    const struct tutti_dev_comm *dev_comm;
    const struct tutti_costs *costs;
    uint32_t max_blocks;
    int forced; /* a tutti_protocol, or TUTTI_UNSET */
    bool switch_reduces;
    uint32_t deterministic_in; /* TUTTI_IN_ bits of the collectives where the switch must not sum */
    int64_t one_hop_bytes;     /* these are TUTTI_UNSET unless a setting overrides the model */
    int64_t packet_bytes;
    int64_t step_bytes;
};

/* Fills in the offsets, given the ranks and the size of a heap. */
void tutti_plan_heap(struct tutti_dev_comm *dev_comm);

/* A node's staging area depends on its ranks, but it is never smaller than this. */
uint64_t tutti_plan_least_staging(const struct tutti_dev_comm *dev_comm);

struct tutti_planner tutti_planner_make(const struct tutti_dev_comm *dev_comm,
                                        const struct tutti_settings *settings,
                                        enum tutti_interconnect link, uint32_t max_blocks);

uint32_t tutti_plan_block_limit(const struct tutti_planner *planner,
                                const struct tutti_request *request);

/* The work has no views yet. It has `offers_direct` and `direct_multicast` set if its buffers are
 * all that could stand in the way of them. */
struct tutti_work tutti_plan(const struct tutti_planner *planner,
                             const struct tutti_request *request);

/* The threads in each block of a packet kernel. Ranks need not agree on it. */
uint32_t tutti_plan_packet_threads(const struct tutti_work *work);

/* The threads in each block for that many messages, or 0 if they cannot go as notes. */
uint32_t tutti_plan_small_p2p_threads(const struct tutti_planner *planner, uint32_t messages,
                                      uint64_t largest);

uint32_t tutti_plan_p2p_blocks(const struct tutti_planner *planner, uint64_t chunks);

/* From the model, not from a measurement. A call that is not of packets counts as staged. */
double tutti_plan_microseconds(const struct tutti_planner *planner,
                               const struct tutti_request *request);
