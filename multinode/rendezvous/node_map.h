/* Which ranks are on which node. Nodes are numbered by their lowest ranks, and a node's ranks keep
 * their order. */
#pragma once

#include "base/error.h"

enum {
    TUTTI_NODE_LIMIT = 1024,
    /* In a communicator of several nodes, a larger one counts as several too. */
    TUTTI_MULTINODE_NODE_RANKS = 16,
};

struct tutti_location {
    int node;
    int index;
};

/* It starts zeroed. */
struct tutti_node_map {
    int ranks;
    int nodes;
    int smallest; /* node */
    int largest;
    struct tutti_location *locations; /* of each rank */
    int *members;                     /* all ranks, node after node */
    int *firsts; /* where each node starts in `members`, and where the last one ends */
};

/* Ranks with the same key are neighbours. If `keys` is NULL, all are. */
TUTTI_MUST_CHECK tutti_status tutti_node_map_create(struct tutti_node_map *map,
                                                    const uint64_t *keys, int ranks,
                                                    struct tutti_error *error);
void tutti_node_map_release(struct tutti_node_map *map);

static inline int tutti_node_size(const struct tutti_node_map *map, int node)
{
    return map->firsts[node + 1] - map->firsts[node];
}

static inline const int *tutti_node_members(const struct tutti_node_map *map, int node)
{
    return map->members + map->firsts[node];
}
