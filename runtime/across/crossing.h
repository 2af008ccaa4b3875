/* The algorithms of collectives across nodes. Every rank comes to the same plan. */
#pragma once

#include "runtime/across/program.h"
#include "runtime/request.h"

/* Adds the request's relay to the items, and leaves it in the scribe too. */
TUTTI_MUST_CHECK tutti_status tutti_plan_crossing(struct tutti_scribe *scribe,
                                                  const struct tutti_request *request,
                                                  uint32_t max_blocks, struct tutti_words *items,
                                                  struct tutti_error *error);

/* What the network adds to a call, from a model of one 400 Gb/s NIC for each rank. */
double tutti_crossing_microseconds(const struct tutti_atlas *atlas, int rank,
                                   const struct tutti_request *request);
