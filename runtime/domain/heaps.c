#include "runtime/domain/heaps.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/phrases.h"
#include "base/system.h"
#include "base/warnings.h"
#include "ipc/sockets/liveness.h"
#include "runtime/device/placement.h"
#include "runtime/plan/heap_layout.h"

enum {
    HEAP_UNIT = 2 << 20,
    PCIE_POLLS = 8
};

/* A rank that has a core to itself keeps it for about a millisecond. */
static uint32_t spin_polls(uint32_t ranks)
{
    cpu_set_t cpus;
    int allowed = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
    bool bound_to_one = allowed == 1 && sysconf(_SC_NPROCESSORS_ONLN) >= ranks;
    return (uint32_t)allowed >= ranks || bound_to_one ? 40000 : 20;
}

static tutti_status create_state(struct tutti_heaps *heaps, struct tutti_device *device,
                                 uint64_t first, struct tutti_error *error)
{
    TUTTI_TRY(tutti_pool_take(&device->lasting, sizeof(struct tutti_host_flags), &heaps->host_flags,
                              error));
    heaps->dev_comm.host_flags =
        memset(heaps->host_flags->memory, 0, sizeof(struct tutti_host_flags));
    TUTTI_TRY(tutti_pool_take(&device->local, sizeof(struct tutti_state), &heaps->state, error));
    heaps->dev_comm.state = (struct tutti_state *)heaps->state->memory;
    struct tutti_state *state = tutti_allocate_pages(sizeof *state);
    if (state == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    state->couriers_done = first;
    for (int block = 0; block < TUTTI_BLOCK_LIMIT; block++) {
        state->counters[block] = (struct tutti_counters){first, first, first, 0};
        state->relayed[block] = first;
    }
    tutti_status status =
        tutti_device_copy(device, heaps->dev_comm.state, state, sizeof *state, error);
    free(state);
    return status;
}

static char *heap_of(const struct tutti_heaps *heaps, uint32_t rank)
{
    return tutti_symmetric_part(&heaps->symmetric, rank);
}

/* A progress word starts where the clock does. All else that is polled starts at zero. */
static tutti_status initialise_own(struct tutti_heaps *heaps, const struct tutti_device *device,
                                   uint64_t first, struct tutti_error *error)
{
    char *own = heap_of(heaps, heaps->dev_comm.rank);
    uint64_t progress[TUTTI_BLOCK_LIMIT];
    if (!tutti_heaps_are_on_host(heaps)) {
        TUTTI_TRY(tutti_device_clear(device, own, heaps->dev_comm.heap_bytes, error));
    }
    for (size_t index = 0; index < TUTTI_COUNT(progress); index++) {
        progress[index] = first;
    }
    own += offsetof(struct tutti_heap, progress);
    for (size_t part = 0; part < TUTTI_NODE_RANKS && first != 0; part++) {
        TUTTI_TRY(tutti_device_copy(device, own + part * sizeof progress, progress, sizeof progress,
                                    error));
    }
    return TUTTI_OK;
}

static tutti_status share(struct tutti_heaps *heaps, const struct tutti_device *device,
                          struct tutti_mesh *mesh, int location, uint64_t first,
                          struct tutti_error *fallback, struct tutti_error *error)
{
    fallback->status = tutti_symmetric_create(&heaps->symmetric, mesh, location,
                                              heaps->dev_comm.heap_bytes, fallback);
    if (fallback->status == TUTTI_OK && location == TUTTI_HOST) {
        tutti_place_memory(device, heap_of(heaps, heaps->dev_comm.rank),
                           heaps->dev_comm.heap_bytes);
    }
    TUTTI_TRY(tutti_symmetric_share(&heaps->symmetric, mesh, TUTTI_TOPIC_INIT,
                                    tutti_device_is_gpu(device), fallback, error));
    heaps->dev_comm.heaps = heaps->symmetric.reached;
    if (fallback->status == TUTTI_OK && heaps->dev_comm.heaps != NULL) {
        fallback->status = initialise_own(heaps, device, first, fallback);
    }
    return tutti_mesh_vote(mesh, TUTTI_TOPIC_INIT, fallback, error);
}

static uint64_t probe_word(uint32_t writer, uint32_t holder)
{
    return 0x7475747469000000 | writer << 8 | holder;
}

static tutti_status write_probes(const struct tutti_heaps *heaps, const struct tutti_device *device,
                                 struct tutti_error *error)
{
    uint32_t me = heaps->dev_comm.rank;
    for (uint32_t rank = 0; rank < heaps->dev_comm.ranks; rank++) {
        uint64_t word = probe_word(me, rank);
        struct tutti_heap *heap = (struct tutti_heap *)heap_of(heaps, rank);
        TUTTI_TRY(tutti_device_copy(device, &heap->probes[me], &word, sizeof word, error));
    }
    return TUTTI_OK;
}

static tutti_status read_probes(const struct tutti_heaps *heaps, const struct tutti_device *device,
                                struct tutti_error *error)
{
    uint32_t me = heaps->dev_comm.rank;
    const struct tutti_heap *heap = (const struct tutti_heap *)heap_of(heaps, me);
    uint64_t words[TUTTI_NODE_RANKS];
    TUTTI_TRY(tutti_device_copy(device, words, heap->probes, sizeof words, error));
    for (uint32_t rank = 0; rank < heaps->dev_comm.ranks; rank++) {
        if (words[rank] != probe_word(rank, me)) {
            return TUTTI_FAIL(error, TUTTI_ERROR_CUDA, "a test write from rank %u did not arrive",
                              rank);
        }
    }
    return TUTTI_OK;
}

/* Peer access can be granted and still not work, when an IOMMU or a PCIe switch drops the writes.
 */
static tutti_status probe(const struct tutti_heaps *heaps, const struct tutti_device *device,
                          struct tutti_mesh *mesh, struct tutti_error *fallback,
                          struct tutti_error *error)
{
    fallback->status = write_probes(heaps, device, fallback);
    TUTTI_TRY(tutti_mesh_vote(mesh, TUTTI_TOPIC_INIT, fallback, error));
    if (fallback->status == TUTTI_OK) {
        fallback->status = read_probes(heaps, device, fallback);
        TUTTI_TRY(tutti_mesh_vote(mesh, TUTTI_TOPIC_INIT, fallback, error));
    }
    return TUTTI_OK;
}

static void release_heaps(struct tutti_heaps *heaps)
{
    tutti_multicast_release(&heaps->multicast);
    tutti_symmetric_release(&heaps->symmetric);
}

tutti_status tutti_heaps_create(struct tutti_heaps *heaps, struct tutti_device *device,
                                struct tutti_mesh *mesh, const struct tutti_settings *settings,
                                bool on_gpus, struct tutti_error *error)
{
    struct tutti_dev_comm *dev_comm = &heaps->dev_comm;
    struct tutti_error fallback;
    uint64_t first = (uint64_t)settings->of[TUTTI_SET_FIRST_SEQUENCE];
    dev_comm->rank = (uint32_t)tutti_mesh_rank(mesh);
    dev_comm->ranks = (uint32_t)tutti_mesh_ranks(mesh);
    dev_comm->heap_bytes = (uint32_t)tutti_round_up(settings->of[TUTTI_SET_HEAP_BYTES], HEAP_UNIT);
    dev_comm->flag_mask = (1U << (settings->of[TUTTI_SET_PACKET_FLAG_BITS] - 1)) - 1;
    dev_comm->spin_polls = tutti_device_is_gpu(device) ? UINT32_MAX : spin_polls(dev_comm->ranks);
    tutti_plan_heap(dev_comm);
    TUTTI_TRY(create_state(heaps, device, first, error));
    tutti_mesh_report_departures(mesh, &dev_comm->host_flags->gone);

    if (on_gpus) {
        TUTTI_TRY(share(heaps, device, mesh, device->ordinal, first, &fallback, error));
        if (fallback.status == TUTTI_OK) {
            TUTTI_TRY(probe(heaps, device, mesh, &fallback, error));
        }
        if (fallback.status == TUTTI_OK) {
            return TUTTI_OK;
        }
        if (dev_comm->rank == 0) {
            tutti_log(tutti_warn_once(TUTTI_NO_PEER_ACCESS, fallback.text),
                      TUTTI_NO_PEER_ACCESS ", which is much slower: %s", fallback.text);
        }
        release_heaps(heaps);
    }
    dev_comm->spin_polls = tutti_device_is_gpu(device) ? PCIE_POLLS : dev_comm->spin_polls;
    TUTTI_TRY(share(heaps, device, mesh, TUTTI_HOST, first, &fallback, error));
    *error = fallback;
    return fallback.status;
}

void tutti_heaps_release(struct tutti_heaps *heaps, struct tutti_device *device)
{
    release_heaps(heaps);
    tutti_pool_give(&device->local, heaps->state);
    tutti_pool_give(&device->lasting, heaps->host_flags);
    *heaps = (struct tutti_heaps){0};
}
