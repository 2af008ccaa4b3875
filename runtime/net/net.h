/* Where a communicator's ranks are and, if that is on several nodes, what joins them. It starts
 * zeroed, and releasing it undoes as much as was made. */
#pragma once

#include "multinode/bridge/bridge.h"
#include "multinode/rendezvous/client.h"
#include "runtime/device/device.h"
#include "runtime/net/depot.h"
#include "runtime/plan/builder.h"

struct tutti_network {
    struct tutti_node_map map;
    struct tutti_listener *listener; /* a child has its parent's */
    struct tutti_contact *contacts;
    struct tutti_nic_port nic; /* open only if RDMA is in use */
    struct tutti_depot depot;
    struct tutti_pool_block *control;
    int gpu_outsiders; /* ranks that count as being on other nodes, but share this rank's GPU */
    int couriers;
    bool has_spare_cores;
    struct tutti_bridge *bridge;
    struct tutti_builder builder;
};

/* Collective, on an entered device. The ranks learn how to reach each other, and agree on their
 * settings and on a transport. */
TUTTI_MUST_CHECK tutti_status tutti_network_introduce(tutti_comm *comm,
                                                      struct tutti_rendezvous *rendezvous,
                                                      struct tutti_error *error);

/* Leaves it with TCP. */
void tutti_network_drop_rdma(struct tutti_network *network);

/* Once the heaps are there. */
TUTTI_MUST_CHECK tutti_status tutti_network_start(tutti_comm *comm, struct tutti_error *error);

/* Before the mesh and the heaps go. `device` may be NULL. */
void tutti_network_release(struct tutti_network *network, struct tutti_device *device);
