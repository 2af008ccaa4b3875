/* The ranks of all nodes tell each other of themselves, and agree on settings and a transport. */
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/phrases.h"
#include "base/warnings.h"
#include "multinode/rdma/selftest.h"
#include "multinode/rendezvous/round.h"
#include "runtime/comm/comm.h"
#include "runtime/device/placement.h"
#include "runtime/launch/arguments.h"

enum {
    TCP_COURIERS = 6 /* one thread cannot fill a fast link with TCP */
};

/* What each rank tells all others of itself. */
struct introduction {
    struct tutti_contact contact;
    struct tutti_settings settings;
    uint64_t machine;
    uint64_t node; /* by tutti_node_number */
    CUuuid gpu;
    int32_t on_gpu;
    int32_t own_cpus;
    int32_t machine_cpus;
    int32_t link_layer; /* of its RDMA port; IBV_LINK_LAYER_UNSPECIFIED if it has none */
};

_Static_assert(sizeof(struct introduction) <= TUTTI_RECORD_LIMIT, "it fits on a card");

/* A port counts only once the depot has been registered with it. */
static tutti_status try_rdma(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    if (comm->settings.of[TUTTI_SET_RDMA_DISABLE]) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "NCCL_IB_DISABLE is set");
    }
    if (comm->settings.of[TUTTI_SET_NETWORK] == TUTTI_NETWORK_TCP) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "NCCL_NET or its config asks for sockets");
    }
    TUTTI_TRY(tutti_nic_open(&network->nic, tutti_nearest_nic(comm->device),
                             network->map.locations[comm->rank].index, comm->config.traffic_class,
                             error));
    return tutti_depot_register(&network->depot, &network->nic, error);
}

/* Having no RDMA is ordinary. Having a port, or asking for one, and not getting it is a warning. */
static int32_t offer_rdma(tutti_comm *comm)
{
    struct tutti_network *network = &comm->network;
    struct tutti_error why;
    if (try_rdma(comm, &why) == TUTTI_OK) {
        return network->nic.attributes.link_layer == IBV_LINK_LAYER_ETHERNET
                   ? IBV_LINK_LAYER_ETHERNET
                   : IBV_LINK_LAYER_INFINIBAND;
    }
    int64_t wanted = comm->settings.of[TUTTI_SET_NETWORK];
    bool expected = !comm->settings.of[TUTTI_SET_RDMA_DISABLE] && wanted != TUTTI_NETWORK_TCP &&
                    (network->nic.context != NULL || wanted == TUTTI_NETWORK_RDMA ||
                     tutti_setting_text(TUTTI_SET_RDMA_DEVICES) != NULL);
    tutti_log(expected ? tutti_warn_once(TUTTI_NO_RDMA, why.text) : TUTTI_LOG_INFO,
              TUTTI_NO_RDMA ", since rank %d has no RDMA: %s", comm->rank, why.text);
    tutti_network_drop_rdma(network);
    return IBV_LINK_LAYER_UNSPECIFIED;
}

static tutti_status prepare(tutti_comm *comm, struct introduction *mine, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    struct tutti_addresses addresses;
    cpu_set_t cpus;
    if (network->listener == NULL) {
        TUTTI_TRY(
            tutti_addresses_find(&addresses, network->map.locations[comm->rank].index, error));
        TUTTI_TRY(tutti_listener_open(&network->listener, &addresses, error));
    }
    TUTTI_TRY(tutti_pool_take(&comm->device->lasting, sizeof(struct tutti_courier_control),
                              &network->control, error));
    TUTTI_TRY(tutti_depot_take(&network->depot, comm->device,
                               (size_t)comm->settings.of[TUTTI_SET_DEPOT_BYTES], error));
    *mine = (struct introduction){
        {*tutti_listener_addresses(network->listener), tutti_this_process()},
        comm->settings,
        tutti_machine_number(),
        tutti_node_number(),
        comm->device->uuid,
        tutti_device_is_gpu(comm->device),
        sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1,
        (int32_t)sysconf(_SC_NPROCESSORS_ONLN),
        offer_rdma(comm),
    };
    return TUTTI_OK;
}

static int count_sharers(const struct introduction *all, int ranks, int rank)
{
    int sharers = 1;
    for (int other = 0; other < ranks; other++) {
        sharers += other != rank && all[other].machine == all[rank].machine;
    }
    return sharers;
}

/* Beside the one that a rank's own thread needs. */
static int spare_cores(const struct introduction *rank, int sharers)
{
    int share = rank->machine_cpus / sharers;
    return (share < rank->own_cpus ? share : rank->own_cpus) - 1;
}

static void count_couriers(tutti_comm *comm, const struct introduction *all)
{
    struct tutti_network *network = &comm->network;
    int64_t setting = comm->settings.of[TUTTI_SET_COURIERS];
    int couriers = network->nic.context != NULL ? 1 : TCP_COURIERS;
    for (int rank = 0, sharers = 1; rank < comm->ranks && couriers > 1; rank++) {
        if (rank == 0 || all[rank].machine != all[rank - 1].machine) {
            sharers = count_sharers(all, comm->ranks, rank);
        }
        int spare = spare_cores(&all[rank], sharers);
        couriers = spare < 1 ? 1 : spare < couriers ? spare : couriers;
    }
    network->couriers = (int)(setting != TUTTI_UNSET ? setting : couriers);
    network->has_spare_cores =
        spare_cores(&all[comm->rank], count_sharers(all, comm->ranks, comm->rank)) >=
        network->couriers;
}

/* Each node says once that it falls back, and so does each rank that is a cause. */
static tutti_status agree_on_rdma(tutti_comm *comm, const struct introduction *all,
                                  struct tutti_rendezvous *rendezvous, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    struct tutti_error fallback = {TUTTI_OK, ""};
    if (network->nic.context == NULL) {
        return TUTTI_OK;
    }
    for (int rank = comm->ranks - 1; rank >= 0; rank--) {
        if (all[rank].link_layer != all[comm->rank].link_layer) {
            tutti_error_set(&fallback, TUTTI_ERROR_REMOTE,
                            "rank %d has no port of the kind that rank %d has", rank, comm->rank);
        }
    }
    if (fallback.status == TUTTI_OK) {
        TUTTI_TRY(tutti_rdma_selftest(&network->nic, &network->map, rendezvous, &fallback, error));
    }
    if (fallback.status != TUTTI_OK) {
        bool speaks =
            network->map.locations[comm->rank].index == 0 || fallback.status != TUTTI_ERROR_REMOTE;
        tutti_log(speaks ? tutti_warn_once(TUTTI_NO_RDMA, fallback.text) : TUTTI_LOG_INFO,
                  TUTTI_NO_RDMA " in place of RDMA: %s", fallback.text);
        tutti_network_drop_rdma(network);
    }
    return TUTTI_OK;
}

/* Containers on one machine lose NVLink without anyone having meant them to. */
static void mention_separation(const tutti_comm *comm, const struct introduction *all)
{
    const struct tutti_node_map *map = &comm->network.map;
    struct tutti_location location = map->locations[comm->rank];
    for (int node = 0; node < location.node && location.index == 0; node++) {
        int first = *tutti_node_members(map, node);
        if (all[first].node == all[comm->rank].node &&
            tutti_node_size(map, node) < TUTTI_MULTINODE_NODE_RANKS) {
            tutti_log(tutti_warn_once("talk over the network", ""),
                      "ranks %d and %d are on one machine, but talk over the network, since they "
                      "cannot pass descriptors: are they in different network namespaces?",
                      first, comm->rank);
            return;
        }
    }
}

/* A second init with the id needs a rank that can open the root again. */
static void note_use_of_id(const tutti_comm *comm, const struct introduction *all)
{
    int neighbours = 0;
    bool can_reopen = comm->unique_id.rank_zero_hosts;
    for (int rank = 0; rank < comm->ranks; rank++) {
        neighbours += all[rank].node == all[comm->rank].node;
        can_reopen |= tutti_unique_id_can_reopen(&comm->unique_id, all[rank].node,
                                                 &all[rank].contact.addresses);
    }
    if (!can_reopen) {
        tutti_unique_id_spend(&comm->unique_id, neighbours);
    }
}

static tutti_status agree(tutti_comm *comm, const struct introduction *all,
                          struct tutti_rendezvous *rendezvous, struct tutti_error *error)
{
    struct tutti_network *network = &comm->network;
    note_use_of_id(comm, all);
    network->contacts = calloc((size_t)comm->ranks, sizeof *network->contacts);
    if (network->contacts == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    for (int rank = 0; rank < comm->ranks; rank++) {
        network->contacts[rank] = all[rank].contact;
        network->gpu_outsiders +=
            network->map.locations[rank].node != network->map.locations[comm->rank].node &&
            memcmp(&all[rank].gpu, &comm->device->uuid, sizeof(CUuuid)) == 0;
        tutti_settings_agree(&comm->settings, &all[rank].settings);
    }
    for (int rank = 0; rank < comm->ranks; rank++) {
        TUTTI_TRY(tutti_check_same_backend(0, all[0].on_gpu, rank, all[rank].on_gpu, error));
    }
    TUTTI_TRY(agree_on_rdma(comm, all, rendezvous, error));
    count_couriers(comm, all);
    mention_separation(comm, all);
    return TUTTI_OK;
}

tutti_status tutti_network_introduce(tutti_comm *comm, struct tutti_rendezvous *rendezvous,
                                     struct tutti_error *error)
{
    struct introduction mine;
    TUTTI_TRY(prepare(comm, &mine, error));
    struct introduction *all = calloc((size_t)comm->ranks, sizeof *all);
    if (all == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    tutti_status status = tutti_rendezvous_all_gather(rendezvous, &mine, all, sizeof mine, error);
    if (status == TUTTI_OK) {
        status = agree(comm, all, rendezvous, error);
    }
    free(all);
    return status;
}
