/* Sets up the desk and the depot, and opens the bridge on them. */
#include <inttypes.h>

#include "base/log.h"
#include "base/phrases.h"
#include "runtime/comm.h"
#include "runtime/failure.h"
#include "runtime/placement.h"

static tutti_status register_on_gpu(const struct tutti_network *network,
                                    const struct tutti_block *depot, struct ibv_mr **region,
                                    struct tutti_error *error)
{
    int descriptor = -1;
    TUTTI_TRY_CUDA(error, cuMemGetHandleForAddressRange, &descriptor, (CUdeviceptr)depot->memory,
                   depot->bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    tutti_status status =
        tutti_nic_register(&network->nic, depot->memory, depot->bytes, descriptor, region, error);
    tutti_close(&descriptor);
    return status;
}

/* Peers write wherever their credits say, so each rank can decide this alone. */
static tutti_status move_depot_to_gpu(tutti_comm *comm, bool *flushes, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    struct tutti_block *depot;
    struct ibv_mr *region;
    int ordering;
    if (network->nic.context == NULL || !tutti_device_is_gpu(comm->device)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it needs a GPU and RDMA");
    }
    TUTTI_TRY_CUDA(error, cuDeviceGetAttribute, &ordering,
                   CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, comm->device->ordinal);
    TUTTI_TRY(tutti_pool_take(&comm->device->local, network->depot->bytes, &depot, error));
    if (register_on_gpu(network, depot, &region, error) != TUTTI_OK) {
        tutti_pool_give(&comm->device->local, depot);
        return error->status;
    }
    tutti_nic_deregister(network->depot_region);
    tutti_pool_give(&comm->device->pinned, network->depot);
    network->depot = depot;
    network->depot_region = region;
    network->depot_is_on_gpu = true;
    *flushes = ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    return TUTTI_OK;
}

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
    bool flushes = false;
    cpu_set_t near;
    if (settings[TUTTI_SET_GPUDIRECT] && move_depot_to_gpu(comm, &flushes, error) != TUTTI_OK) {
        tutti_log(TUTTI_LOG_WARN, "rank %d " TUTTI_NO_GPUDIRECT ": %s", comm->rank, error->text);
    }
    if (!network->has_spare_cores && !tutti_device_is_gpu(comm->device)) {
        world->spin_polls = 0; /* the couriers need the core */
    }
    world->desk = clear_desk(comm);
    world->depot = network->depot->memory;
    *scribe = (struct tutti_scribe){&network->atlas,
                                    world,
                                    comm->rank,
                                    (uint64_t)settings[TUTTI_SET_DEPOT_BYTES],
                                    (uint64_t)settings[TUTTI_SET_SEGMENT_BYTES],
                                    .couriers = (uint32_t)network->couriers};
    struct tutti_bridge_plan plan = {
        {comm->rank, comm->ranks, network->contacts, world->depot, scribe->depot_bytes,
         network->nic.context != NULL ? &network->nic : NULL, network->depot_region, flushes,
         settings[TUTTI_SET_ZERO_COPY], (int)settings[TUTTI_SET_SOCKET_BUFFER_BYTES]},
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
              network->depot_is_on_gpu ? "GPU" : "host");
    return tutti_bridge_open(&network->bridge, &plan, error);
}
