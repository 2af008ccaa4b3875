/* The known-answer test that RDMA must pass before it is used. Active ports need not reach each
 * other. */
#pragma once

#include "multinode/rdma/nic.h"
#include "multinode/rendezvous/client.h"
#include "multinode/rendezvous/node_map.h"

/* Collective. Each rank writes a few packets to another, on the next node if nodes are of one size.
 * It leaves a verdict in `fallback` that has the same status on all ranks, and fails only if the
 * meeting does. */
TUTTI_MUST_CHECK tutti_status tutti_rdma_selftest(const struct tutti_nic_port *port,
                                                  const struct tutti_node_map *map,
                                                  struct tutti_rendezvous *rendezvous,
                                                  struct tutti_error *fallback,
                                                  struct tutti_error *error);
