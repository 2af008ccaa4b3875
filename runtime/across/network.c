#include "runtime/across/network.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/phrases.h"
#include "base/warnings.h"
#include "runtime/comm.h"
#include "runtime/failure.h"
#include "runtime/placement.h"

static struct tutti_desk *clear_desk(const tutti_comm *comm)
{
    struct tutti_desk *desk = memset(comm->network.desk->memory, 0, sizeof *desk);
    uint64_t clock = (uint64_t)comm->settings.of[TUTTI_SET_FIRST_SEQUENCE];
    for (int courier = 0; courier < TUTTI_COURIER_LIMIT; courier++) {
        desk->couriers[courier].done = clock;
    }
    desk->progress = clock;
    return desk;
}

static void explain(void *comm, const struct tutti_dispute *dispute, struct tutti_error *error)
{
    tutti_failure_for_peers(comm, dispute, error);
}

tutti_status tutti_network_start(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    struct tutti_scribe *scribe = &network->scribe;
    struct tutti_world *world = &comm->heaps.world;
    const int64_t *settings = comm->settings.of;
    cpu_set_t near;
    if (settings[TUTTI_SET_GPUDIRECT] &&
        tutti_depot_move_to_gpu(&network->depot, comm->device, &network->nic, error) != TUTTI_OK) {
        tutti_log(tutti_warn_once(TUTTI_NO_GPUDIRECT, error->text),
                  "rank %d " TUTTI_NO_GPUDIRECT ": %s", comm->rank, error->text);
    }
    if (!network->has_spare_cores && !tutti_device_is_gpu(comm->device)) {
        world->spin_polls = 0; /* the couriers need the core */
    }
    world->desk = clear_desk(comm);
    world->depot = network->depot.lot->memory;
    *scribe = (struct tutti_scribe){&network->atlas,
                                    world,
                                    comm->rank,
                                    (uint64_t)settings[TUTTI_SET_DEPOT_BYTES],
                                    (uint64_t)settings[TUTTI_SET_SEGMENT_BYTES],
                                    .couriers = (uint32_t)network->couriers};
    struct tutti_bridge_plan plan = {
        {comm->rank, comm->ranks, network->contacts, world->depot, scribe->depot_bytes,
         network->nic.context != NULL ? &network->nic : NULL, network->depot.region,
         network->depot.needs_flush, settings[TUTTI_SET_ZERO_COPY],
         (int)settings[TUTTI_SET_SOCKET_BUFFER_BYTES]},
        .identity = comm->identity,
        .door = network->door,
        .mesh = comm->mesh,
        .notice = comm->sentry.descriptor,
        .desk = world->desk,
        .mailbox = world->mailbox,
        .couriers = scribe->couriers,
        .spins = network->has_spare_cores,
        .cpus = tutti_cpus_near(comm->device, &near) && CPU_COUNT(&near) > network->couriers ? &near
                                                                                             : NULL,
        .explain = explain,
        .context = comm,
    };
    tutti_log(TUTTI_LOG_INFO,
              "rank %d is on node %d of %d, and reaches the others by %s, with %u couriers and a "
              "depot of %" PRIu64 " KiB in %s memory",
              comm->rank, network->atlas.seats[comm->rank].node, network->atlas.nodes,
              plan.post.nic != NULL ? "RDMA" : "TCP", plan.couriers, scribe->depot_bytes >> 10,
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
        tutti_pool_give(&device->lasting, network->desk);
    }
    tutti_door_release(network->door);
    tutti_scribe_release(&network->scribe);
    tutti_atlas_release(&network->atlas);
    free(network->contacts);
}
