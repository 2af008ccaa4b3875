/* The configs of NCCL 2.32, which the toolkit's header may not have, and the calls that take
 * them. */
#pragma once

#include <limits.h>
#include <stdlib.h>

#include "tests/support/faults.h"
#include "tests/support/memory.h"

struct comm_config {
    size_t size;
    unsigned magic, version;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    int splitShare, trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
    int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig;
    int rmaEagerInit, hostCftMode, nvlsHostMode;
};

struct call_config {
    size_t size;
    unsigned magic, version;
    void *ext;
    int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
    const char *algSelection;
    int forceAlgSelection, CTAPolicy;
    uint64_t userProfilerTag;
    void *launchCompletionEvent;
};

tutti_status ncclCommInitRankConfig(tutti_comm **comm, int ranks, tutti_id id, int rank,
                                    const struct comm_config *config);
tutti_status ncclAllReduceConfig(const void *input, void *output, size_t count, tutti_type type,
                                 tutti_op op, tutti_comm *comm, tutti_stream stream,
                                 const struct call_config *config);

static inline struct comm_config default_comm_config(void)
{
    const int unset = INT_MIN;
    return (struct comm_config){
        .size = sizeof(struct comm_config),
        .magic = 0xcafebeef,
        .version = 23207,
        .blocking = unset,
        .cgaClusterSize = unset,
        .minCTAs = unset,
        .maxCTAs = unset,
        .splitShare = unset,
        .trafficClass = unset,
        .collnetEnable = unset,
        .CTAPolicy = unset,
        .shrinkShare = unset,
        .nvlsCTAs = unset,
        .nChannelsPerNetPeer = unset,
        .nvlinkCentricSched = unset,
        .graphUsageMode = unset,
        .numRmaCtx = unset,
        .maxP2pPeers = unset,
        .graphStreamOrdering = unset,
        .launchOrderImplicit = unset,
        .numRmaSig = unset,
        .rmaEagerInit = unset,
        .hostCftMode = unset,
        .nvlsHostMode = unset,
    };
}

static inline struct call_config default_call_config(void)
{
    const int unset = INT_MIN;
    return (struct call_config){
        .size = sizeof(struct call_config),
        .magic = 0xcafebeef,
        .version = 23207,
        .minCTAs = unset,
        .maxCTAs = unset,
        .nvlsCTAs = unset,
        .cgaClusterSize = unset,
        .forceAlgSelection = 1,
        .CTAPolicy = unset,
    };
}

static inline tutti_comm *create_with_config(const struct rank *rank,
                                             const struct comm_config *config)
{
    tutti_comm *comm;
    CHECK_OK(ncclCommInitRankConfig(&comm, rank->ranks, rank_share_id(rank), rank->number, config));
    return comm;
}
