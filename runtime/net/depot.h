/* The memory through which a rank talks to other nodes. It starts zeroed. */
#pragma once

#include "multinode/rdma/nic.h"
#include "runtime/device/device.h"

struct tutti_depot {
    struct tutti_pool_block *block;
    struct ibv_mr *region; /* while RDMA is in use */
    bool is_on_gpu;
    bool needs_flush; /* before the GPU can see what the NIC has written */
};

/* It starts in pinned memory. */
TUTTI_MUST_CHECK tutti_status tutti_depot_take(struct tutti_depot *depot,
                                               struct tutti_device *device, size_t bytes,
                                               struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_depot_register(struct tutti_depot *depot,
                                                   const struct tutti_nic_port *nic,
                                                   struct tutti_error *error);
void tutti_depot_deregister(struct tutti_depot *depot);

/* If it fails, the depot stays as it is. Peers write wherever their credits say, so each rank can
 * decide this alone. */
TUTTI_MUST_CHECK tutti_status tutti_depot_move_to_gpu(struct tutti_depot *depot,
                                                      struct tutti_device *device,
                                                      const struct tutti_nic_port *nic,
                                                      struct tutti_error *error);

void tutti_depot_release(struct tutti_depot *depot, struct tutti_device *device);
