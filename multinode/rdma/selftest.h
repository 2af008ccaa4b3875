/*
 * The known-answer test that RDMA must pass before it is used, since two active ports need not
 * reach each other. The thread that uses the rendezvous calls it.
 */
#pragma once

#include "multinode/rdma/nic.h"
#include "multinode/rendezvous/client.h"
#include "multinode/rendezvous/node_map.h"

/* Collective. Each rank writes a few packets to another, on the next node if nodes are of one size.
 * If that fails anywhere, every rank gets a reason in `fallback`: its own if it has one, and else a
 * remote error. The call itself fails only if the rendezvous does. */
TUTTI_MUST_CHECK tutti_status tutti_rdma_selftest(const struct tutti_nic_port *port,
                                                  const struct tutti_node_map *map,
                                                  struct tutti_rendezvous *rendezvous,
                                                  struct tutti_error *fallback,
                                                  struct tutti_error *error);
