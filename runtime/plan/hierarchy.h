/* Plans collectives across nodes. Every rank cuts a call alike, so the ranks' parts fit together.
 * The caller owns the builder and the items, and must have both to itself during the call. */
#pragma once

#include "runtime/plan/builder.h"
#include "runtime/plan/request.h"

/* Adds the request's relay to the items, and leaves it in the builder too. */
TUTTI_MUST_CHECK tutti_status tutti_plan_hierarchy(struct tutti_builder *builder,
                                                   const struct tutti_request *request,
                                                   uint32_t max_blocks, struct tutti_words *items,
                                                   struct tutti_error *error);

/* What the network adds to a call, from a model of one 400 Gb/s NIC for each rank. */
double tutti_hierarchy_microseconds(const struct tutti_node_map *map, int rank,
                                    const struct tutti_request *request);
