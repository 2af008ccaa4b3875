#include "runtime/net/net.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/phrases.h"
#include "base/warnings.h"
#include "runtime/comm/comm.h"
#include "runtime/device/placement.h"
#include "runtime/health/health.h"

static struct tutti_courier_control *clear_control(const tutti_comm *comm)
{
    struct tutti_courier_control *control =
        memset(comm->network.control->memory, 0, sizeof *control);
    uint64_t clock = (uint64_t)comm->settings.of[TUTTI_SET_FIRST_SEQUENCE];
    for (int courier = 0; courier < TUTTI_COURIER_LIMIT; courier++) {
        control->couriers[courier].done = clock;
    }
    control->progress = clock;
    return control;
}

static void explain(void *comm, const struct tutti_mismatch *mismatch, struct tutti_error *error)
{
    tutti_failure_for_peers(comm, mismatch, error);
}

tutti_status tutti_network_start(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    struct tutti_builder *builder = &network->builder;
    struct tutti_dev_comm *dev_comm = &comm->heaps.dev_comm;
    const int64_t *settings = comm->settings.of;
    cpu_set_t near;
    if (settings[TUTTI_SET_GPUDIRECT] &&
        tutti_depot_move_to_gpu(&network->depot, comm->device, &network->nic, error) != TUTTI_OK) {
        tutti_log(tutti_warn_once(TUTTI_NO_GPUDIRECT, error->text),
                  "rank %d " TUTTI_NO_GPUDIRECT ": %s", comm->rank, error->text);
    }
    if (!network->has_spare_cores && !tutti_device_is_gpu(comm->device)) {
        dev_comm->spin_polls = 0; /* the couriers need the core */
    }
    dev_comm->control = clear_control(comm);
    dev_comm->depot = network->depot.block->memory;
    *builder = (struct tutti_builder){&network->map,
                                      dev_comm,
                                      comm->rank,
                                      (uint64_t)settings[TUTTI_SET_DEPOT_BYTES],
                                      (uint64_t)settings[TUTTI_SET_SEGMENT_BYTES],
                                      .couriers = (uint32_t)network->couriers};
    struct tutti_bridge_plan plan = {
        {comm->rank, comm->ranks, network->contacts, dev_comm->depot, builder->depot_bytes,
         network->nic.context != NULL ? &network->nic : NULL, network->depot.region,
         network->depot.needs_flush, settings[TUTTI_SET_ZERO_COPY],
         (int)settings[TUTTI_SET_SOCKET_BUFFER_BYTES]},
        .identity = comm->identity,
        .listener = network->listener,
        .mesh = comm->mesh,
        .status_file = comm->watchdog.descriptor,
        .control = dev_comm->control,
        .host_flags = dev_comm->host_flags,
        .couriers = builder->couriers,
        .spins = network->has_spare_cores,
        .cpus = tutti_cpus_near(comm->device, &near) && CPU_COUNT(&near) > network->couriers ? &near
                                                                                             : NULL,
        .explain = explain,
        .context = comm,
    };
    tutti_log(TUTTI_LOG_INFO,
              "rank %d is on node %d of %d, and reaches the others by %s, with %u couriers and a "
              "depot of %" PRIu64 " KiB in %s memory",
              comm->rank, network->map.locations[comm->rank].node, network->map.nodes,
              plan.config.nic != NULL ? "RDMA" : "TCP", plan.couriers, builder->depot_bytes >> 10,
              network->depot.is_on_gpu ? "GPU" : "host");
    return tutti_bridge_open(&network->bridge, &plan, error);
}

void tutti_network_drop_rdma(struct tutti_network *network)
{
    tutti_depot_deregister(&network->depot);
    tutti_nic_close(&network->nic);
}

void tutti_network_release(struct tutti_network *network, struct tutti_device *device)
{
    tutti_bridge_close(network->bridge);
    tutti_network_drop_rdma(network);
    if (device != NULL) {
        tutti_depot_release(&network->depot, device);
        tutti_pool_give(&device->lasting, network->control);
    }
    tutti_listener_release(network->listener);
    tutti_builder_release(&network->builder);
    tutti_node_map_release(&network->map);
    free(network->contacts);
}
