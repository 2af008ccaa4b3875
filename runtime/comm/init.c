#include "runtime/comm/init.h"

#include <inttypes.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"
#include "base/log.h"
#include "base/phrases.h"
#include "base/system.h"
#include "base/warnings.h"
#include "kernels/abi/route.h"
#include "runtime/comm/comm.h"
#include "runtime/device/placement.h"
#include "runtime/domain/selftest.h"
#include "runtime/launch/arguments.h"

enum {
    DEFAULT_BLOCKS = 32,
    PCIE_BLOCKS = 16 /* they fill the link, and more would only add polls to it */
};

/* What each rank tells its neighbours of itself. */
struct profile {
    struct tutti_settings settings;
    CUuuid gpu;
    int32_t gpu_outsiders;
    int32_t on_gpu;
    int32_t processors;
    int32_t has_multicast;
    int32_t max_blocks; /* from its config */
    int32_t percentage; /* of the GPU that MPS gives it, of which `processors` is the result */
    uint32_t latest_age;
};

/* The highest age of this process's communicators so far. */
static atomic_uint latest_age;

/* What follows from all the profiles. */
struct agreed {
    uint32_t max_blocks;
    bool all_have_multicast;
    bool gpus_differ;
    enum tutti_path worst_path; /* TUTTI_PATH_SELF if nothing is known */
};

static void announce(void)
{
    nvtxInitialize(NULL); /* left to the first range, it would race with other threads' ranges */
    tutti_log(TUTTI_LOG_VERSION, "Tutti version %s is serving this process's collectives",
              TUTTI_VERSION);
    tutti_environment_review();
}

static int32_t mps_percentage(void)
{
    const char *text = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    double percentage = text != NULL ? strtod(text, NULL) : 0;
    return percentage >= 1 && percentage < 100 ? (int32_t)percentage : 100;
}

static struct profile profile_of(const tutti_comm *comm)
{
    return (struct profile){
        .settings = comm->settings,
        .gpu = comm->device->uuid,
        .gpu_outsiders = comm->network.gpu_outsiders,
        .on_gpu = tutti_device_is_gpu(comm->device),
        .processors = comm->device->processors,
        .has_multicast = comm->device->has_multicast,
        .max_blocks = comm->config.max_blocks,
        .percentage = mps_percentage(),
        .latest_age = latest_age,
    };
}

static uint32_t sharers_of(const struct profile *profiles, int ranks, int rank)
{
    uint32_t sharers = 1 + (uint32_t)profiles[rank].gpu_outsiders;
    for (int other = 0; other < ranks; other++) {
        sharers +=
            other != rank && memcmp(&profiles[other].gpu, &profiles[rank].gpu, sizeof(CUuuid)) == 0;
    }
    return sharers;
}

/* Blocks wait for their peers' blocks, so those of all the ranks on a GPU must fit on it together.
 * By default they leave room for a second communicator as well. Where MPS has already given each
 * rank a share of the GPU, the rank competes only with those whose shares overlap its own. */
static uint32_t block_limit(const struct profile *profile, uint32_t sharers, int64_t setting)
{
    uint64_t wanted = setting != TUTTI_UNSET ? (uint64_t)setting : (uint64_t)profile->max_blocks;
    uint64_t fit =
        tutti_min((uint64_t)profile->processors,
                  (uint64_t)profile->processors * 100 / sharers / (uint64_t)profile->percentage);
    if (wanted == 0) {
        wanted = tutti_min(DEFAULT_BLOCKS, fit / 2);
    }
    wanted = tutti_min(tutti_min(wanted, fit), TUTTI_BLOCK_LIMIT);
    return wanted > 0 ? (uint32_t)wanted : 1;
}

/* Ranks in different containers may each see another part of the machine. */
static tutti_status agree_on_path(tutti_comm *comm, const struct profile *profiles,
                                  enum tutti_path *worst, struct tutti_error *error)
{
    enum tutti_path all[TUTTI_NODE_RANKS];
    enum tutti_path path;
    int ranks = tutti_mesh_ranks(comm->mesh);
    for (int rank = 0; rank < ranks; rank++) {
        if (tutti_path_between(&comm->device->uuid, &profiles[rank].gpu, &path) && path > *worst) {
            *worst = path;
        }
    }
    TUTTI_TRY(tutti_mesh_all_gather(comm->mesh, TUTTI_TOPIC_INIT, worst, all, sizeof *worst, -1,
                                    NULL, error));
    for (int rank = 0; rank < ranks; rank++) {
        *worst = all[rank] > *worst ? all[rank] : *worst;
    }
    return TUTTI_OK;
}

static tutti_status exchange_profiles(tutti_comm *comm, struct profile *profiles,
                                      struct agreed *agreed, struct tutti_error *error)
{
    struct profile mine = profile_of(comm);
    int ranks = tutti_mesh_ranks(comm->mesh);
    TUTTI_TRY(tutti_mesh_all_gather(comm->mesh, TUTTI_TOPIC_INIT, &mine, profiles, sizeof mine, -1,
                                    NULL, error));
    for (int rank = 0; rank < ranks; rank++) {
        TUTTI_TRY(tutti_check_same_backend(tutti_mesh_name(comm->mesh, 0), profiles[0].on_gpu,
                                           tutti_mesh_name(comm->mesh, rank), profiles[rank].on_gpu,
                                           error));
        tutti_settings_agree(&comm->settings, &profiles[rank].settings);
        comm->age =
            profiles[rank].latest_age >= comm->age ? profiles[rank].latest_age + 1 : comm->age;
    }
    *agreed = (struct agreed){TUTTI_BLOCK_LIMIT, true, true, TUTTI_PATH_SELF};
    for (int rank = 0; rank < ranks; rank++) {
        uint32_t sharers = sharers_of(profiles, ranks, rank);
        uint32_t limit =
            block_limit(&profiles[rank], sharers, comm->settings.of[TUTTI_SET_MAX_BLOCKS]);
        agreed->max_blocks = limit < agreed->max_blocks ? limit : agreed->max_blocks;
        agreed->all_have_multicast &= profiles[rank].has_multicast != 0;
        agreed->gpus_differ &= sharers == 1;
    }
    return mine.on_gpu ? agree_on_path(comm, profiles, &agreed->worst_path, error) : TUTTI_OK;
}

static tutti_status agree(tutti_comm *comm, struct agreed *agreed, struct tutti_error *error)
{
    struct profile *profiles = calloc(TUTTI_NODE_RANKS, sizeof *profiles);
    tutti_status status = profiles != NULL ? exchange_profiles(comm, profiles, agreed, error)
                                           : TUTTI_FAIL_MEMORY(error);
    free(profiles);
    return status;
}

/* A machine has few multicast objects, and between two GPUs one saves nothing. A relay has no
 * multicast form. */
static bool wants_multicast(const tutti_comm *comm, struct agreed agreed)
{
    int64_t setting = comm->settings.of[TUTTI_SET_MULTICAST];
    return agreed.all_have_multicast && agreed.gpus_differ &&
           agreed.worst_path <= TUTTI_PATH_NVSWITCH && !tutti_heaps_are_on_host(&comm->heaps) &&
           setting != 0 && comm->ranks > setting && !tutti_comm_spans_nodes(comm);
}

/* Where nothing is known of the path, peer access suggests NVLink. */
static enum tutti_interconnect link_of(const tutti_comm *comm, struct agreed agreed)
{
    if (!tutti_device_is_gpu(comm->device)) {
        return TUTTI_OVER_HOST;
    }
    if (tutti_heaps_are_on_host(&comm->heaps) || agreed.worst_path > TUTTI_PATH_NVLINK) {
        return TUTTI_OVER_PCIE;
    }
    return agreed.worst_path == TUTTI_PATH_SELF && !agreed.gpus_differ ? TUTTI_OVER_ONE_GPU
                                                                       : TUTTI_OVER_NVLINK;
}

static tutti_status start_multicast(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_heaps *heaps = &comm->heaps;
    struct tutti_error fallback;
    TUTTI_TRY(tutti_multicast_create(&heaps->multicast, comm->mesh, &heaps->symmetric.own, 0,
                                     heaps->symmetric.own.bytes, &fallback, error));
    heaps->dev_comm.multicast = heaps->multicast.address;
    if (fallback.status == TUTTI_OK) {
        TUTTI_TRY(tutti_selftest_multicast(comm, &fallback, error));
        comm->first_sequence++;
    }
    if (fallback.status != TUTTI_OK) {
        heaps->dev_comm.multicast = NULL;
        tutti_multicast_release(&heaps->multicast);
        if (comm->rank == 0) {
            tutti_log(tutti_warn_once(TUTTI_NO_MULTICAST, fallback.text), TUTTI_NO_MULTICAST ": %s",
                      fallback.text);
        }
    }
    return TUTTI_OK;
}

static void describe(const tutti_comm *comm, struct agreed agreed)
{
    const struct tutti_planner *planner = &comm->planner;
    bool on_host = tutti_heaps_are_on_host(&comm->heaps);
    char protocols[96] = "relays across nodes";
    char place[64] = "the host back end";
    if (tutti_device_is_gpu(comm->device)) {
        snprintf(place, sizeof place, "GPU %d (path: %s)", comm->device->ordinal,
                 tutti_path_name(agreed.worst_path));
    }
    if (!tutti_comm_spans_nodes(comm)) {
        snprintf(protocols, sizeof protocols, "protocols by the costs of: %s",
                 planner->costs->name);
    }
    tutti_log(
        TUTTI_LOG_INFO,
        "communicator %016" PRIx64
        ", rank %d of %d on %s: %u MiB heap in %s memory, at most %u blocks; %s; multicast %s",
        comm->identity.name, comm->rank, comm->ranks, place, comm->heaps.dev_comm.heap_bytes >> 20,
        on_host ? "host" : "GPU", planner->max_blocks, protocols,
        comm->heaps.dev_comm.multicast != NULL ? "on" : "off");
}

static tutti_status agree_on_age(tutti_comm *comm, struct tutti_rendezvous *rendezvous,
                                 struct tutti_error *error)
{
    uint32_t *all = calloc((size_t)comm->ranks, sizeof *all);
    tutti_status status =
        all != NULL ? tutti_rendezvous_all_gather(rendezvous, &comm->age, all, sizeof *all, error)
                    : TUTTI_FAIL_MEMORY(error);
    for (int rank = 0; rank < comm->ranks && status == TUTTI_OK; rank++) {
        comm->age = all[rank] > comm->age ? all[rank] : comm->age;
    }
    free(all);
    return status;
}

static void note_age(uint32_t age)
{
    uint32_t latest = latest_age;
    while (latest < age && !atomic_compare_exchange_weak(&latest_age, &latest, age)) {
    }
}

static tutti_status start_on_device(tutti_comm *comm, struct tutti_rendezvous *rendezvous,
                                    struct tutti_error *error)
{
    const int64_t *settings = comm->settings.of;
    bool on_gpu = tutti_device_is_gpu(comm->device);
    struct tutti_error fallback = {TUTTI_OK, ""};
    struct agreed agreed;
    TUTTI_TRY(tutti_watchdog_open(comm, error));
    TUTTI_TRY(tutti_device_prepare(comm->device, error));
    TUTTI_TRY(tutti_place_thread(comm->device, error));
    TUTTI_TRY(tutti_queue_open(&comm->queue, comm->device, &comm->heaps.dev_comm,
                               settings[TUTTI_SET_GRAPH_MIXING], error));
    if (tutti_comm_spans_nodes(comm)) {
        TUTTI_TRY(tutti_network_introduce(comm, rendezvous, error));
    }
    TUTTI_TRY(agree(comm, &agreed, error));
    bool peers = on_gpu && tutti_peer_access_is_allowed(&comm->settings, agreed.worst_path);
    TUTTI_TRY(
        tutti_heaps_create(&comm->heaps, comm->device, comm->mesh, &comm->settings, peers, error));
    comm->first_sequence = (uint64_t)settings[TUTTI_SET_FIRST_SEQUENCE];
    if (on_gpu && tutti_heaps_are_on_host(&comm->heaps)) {
        agreed.max_blocks = (uint32_t)tutti_min(agreed.max_blocks, PCIE_BLOCKS);
    }
    comm->planner = tutti_planner_make(&comm->heaps.dev_comm, &comm->settings,
                                       link_of(comm, agreed), agreed.max_blocks);
    if (wants_multicast(comm, agreed)) {
        TUTTI_TRY(start_multicast(comm, error));
    }
    describe(comm, agreed);
    /* Nothing can fail after the last exchange, so init ends alike on all ranks. */
    if (tutti_comm_spans_nodes(comm)) {
        TUTTI_TRY(tutti_network_start(comm, error));
        return agree_on_age(comm, rendezvous, error);
    }
    return tutti_mesh_vote(comm->mesh, TUTTI_TOPIC_INIT, &fallback, error);
}

/* A hub's number is new each time, so even ranks that reuse an id get a new identity. Ranks that
 * all have one hub need no root. */
static tutti_status meet(tutti_comm *comm, struct tutti_rendezvous *rendezvous, uint64_t *keys,
                         struct tutti_error *error)
{
    bool has_one_hub = true;
    TUTTI_TRY(tutti_rendezvous_open(rendezvous, error));
    TUTTI_TRY(
        tutti_rendezvous_all_gather(rendezvous, &rendezvous->node, keys, sizeof *keys, error));
    for (int rank = 0; rank < comm->ranks; rank++) {
        has_one_hub &= keys[rank] == keys[0];
    }
    if (has_one_hub) {
        tutti_rendezvous_drop_root(rendezvous);
    }
    comm->identity = tutti_identity_derive(comm->identity, keys, sizeof *keys);
    return tutti_node_map_create(&comm->network.map, keys, comm->ranks, error);
}

static tutti_status find_nodes(tutti_comm *comm, struct tutti_rendezvous *rendezvous,
                               struct tutti_error *error)
{
    comm->identity = comm->unique_id.identity;
    if (!comm->needs_rendezvous) {
        tutti_rendezvous_drop_root(rendezvous);
        return tutti_node_map_create(&comm->network.map, NULL, comm->ranks, error);
    }
    uint64_t *keys = calloc((size_t)comm->ranks, sizeof *keys);
    tutti_status status =
        keys != NULL ? meet(comm, rendezvous, keys, error) : TUTTI_FAIL_MEMORY(error);
    free(keys);
    return status;
}

static tutti_status join_node(tutti_comm *comm, struct tutti_rendezvous *rendezvous,
                              struct tutti_error *error)
{
    const struct tutti_node_map *map = &comm->network.map;
    TUTTI_TRY(find_nodes(comm, rendezvous, error));
    struct tutti_location location = map->locations[comm->rank];
    return tutti_mesh_join(
        comm->mesh, tutti_identity_derive(comm->identity, &location.node, sizeof location.node),
        tutti_node_members(map, location.node), location.index, tutti_node_size(map, location.node),
        rendezvous->timeout, (struct tutti_cancel_check){tutti_rendezvous_check, rendezvous},
        error);
}

tutti_status tutti_startup(tutti_comm *comm, struct tutti_parent_watch *watch,
                           const struct tutti_error *pending_error, struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct tutti_rendezvous rendezvous =
        tutti_watched_rendezvous(watch, comm, comm->unique_id, "init");
    pthread_once(&once, announce);
    if (pending_error->status != TUTTI_OK && comm->ranks > 1) {
        tutti_log(TUTTI_LOG_WARN, "waiting to tell the other ranks that %s", pending_error->text);
    }
    tutti_status status = join_node(comm, &rendezvous, error);
    if (pending_error->status != TUTTI_OK) {
        *error = *pending_error;
        status = error->status;
    }
    if (status == TUTTI_OK) {
        struct tutti_context_scope scope = tutti_device_enter_relaxed(comm->device);
        status = start_on_device(comm, &rendezvous, error);
        tutti_device_leave(scope);
    }
    tutti_rendezvous_close(&rendezvous, status != TUTTI_OK ? error : NULL);
    if (status == TUTTI_OK) {
        note_age(comm->age);
        tutti_watchdog_start(comm);
    }
    return status;
}
