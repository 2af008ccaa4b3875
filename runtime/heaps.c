#include "runtime/heaps.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/phrases.h"
#include "base/system.h"
#include "base/warnings.h"
#include "ipc/partings.h"
#include "runtime/placement.h"
#include "runtime/plan.h"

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
    TUTTI_TRY(
        tutti_pool_take(&device->lasting, sizeof(struct tutti_mailbox), &heaps->mailbox, error));
    heaps->world.mailbox = memset(heaps->mailbox->memory, 0, sizeof(struct tutti_mailbox));
    TUTTI_TRY(tutti_pool_take(&device->local, sizeof(struct tutti_state), &heaps->state, error));
    heaps->world.state = (struct tutti_state *)heaps->state->memory;
    struct tutti_state *state = tutti_allocate_pages(sizeof *state);
    if (state == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    state->bridged = first;
    for (int block = 0; block < TUTTI_BLOCK_LIMIT; block++) {
        state->counters[block] = (struct tutti_counters){first, first, first, 0};
        state->relayed[block] = first;
    }
    tutti_status status =
        tutti_device_copy(device, heaps->world.state, state, sizeof *state, error);
    free(state);
    return status;
}

static char *heap_of(const struct tutti_heaps *heaps, uint32_t rank)
{
    return tutti_commons_part(&heaps->commons, rank);
}

/* A progress word starts where the clock does. All else that is polled starts at zero. */
static tutti_status initialise_own(struct tutti_heaps *heaps, const struct tutti_device *device,
                                   uint64_t first, struct tutti_error *error)
{
    char *own = heap_of(heaps, heaps->world.rank);
    uint64_t progress[TUTTI_BLOCK_LIMIT];
    if (!tutti_heaps_are_on_host(heaps)) {
        TUTTI_TRY(tutti_device_clear(device, own, heaps->world.heap_bytes, error));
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
                          struct tutti_error *objection, struct tutti_error *error)
{
    objection->status =
        tutti_commons_create(&heaps->commons, mesh, location, heaps->world.heap_bytes, objection);
    if (objection->status == TUTTI_OK && location == TUTTI_HOST) {
        tutti_place_memory(device, heap_of(heaps, heaps->world.rank), heaps->world.heap_bytes);
    }
    TUTTI_TRY(tutti_commons_share(&heaps->commons, mesh, TUTTI_TOPIC_INIT,
                                  tutti_device_is_gpu(device), objection, error));
    heaps->world.heaps = heaps->commons.reached;
    if (objection->status == TUTTI_OK && heaps->world.heaps != NULL) {
        objection->status = initialise_own(heaps, device, first, objection);
    }
    return tutti_mesh_vote(mesh, TUTTI_TOPIC_INIT, objection, error);
}

static uint64_t probe_word(uint32_t writer, uint32_t holder)
{
    return 0x7475747469000000 | writer << 8 | holder;
}

static tutti_status write_probes(const struct tutti_heaps *heaps, const struct tutti_device *device,
                                 struct tutti_error *error)
{
    uint32_t me = heaps->world.rank;
    for (uint32_t rank = 0; rank < heaps->world.ranks; rank++) {
        uint64_t word = probe_word(me, rank);
        struct tutti_heap *heap = (struct tutti_heap *)heap_of(heaps, rank);
        TUTTI_TRY(tutti_device_copy(device, &heap->probes[me], &word, sizeof word, error));
    }
    return TUTTI_OK;
}

static tutti_status read_probes(const struct tutti_heaps *heaps, const struct tutti_device *device,
                                struct tutti_error *error)
{
    uint32_t me = heaps->world.rank;
    const struct tutti_heap *heap = (const struct tutti_heap *)heap_of(heaps, me);
    uint64_t words[TUTTI_NODE_RANKS];
    TUTTI_TRY(tutti_device_copy(device, words, heap->probes, sizeof words, error));
    for (uint32_t rank = 0; rank < heaps->world.ranks; rank++) {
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
                          struct tutti_mesh *mesh, struct tutti_error *objection,
                          struct tutti_error *error)
{
    objection->status = write_probes(heaps, device, objection);
    TUTTI_TRY(tutti_mesh_vote(mesh, TUTTI_TOPIC_INIT, objection, error));
    if (objection->status == TUTTI_OK) {
        objection->status = read_probes(heaps, device, objection);
        TUTTI_TRY(tutti_mesh_vote(mesh, TUTTI_TOPIC_INIT, objection, error));
    }
    return TUTTI_OK;
}

static void release_heaps(struct tutti_heaps *heaps)
{
    tutti_multicast_release(&heaps->multicast);
    tutti_commons_release(&heaps->commons);
}

tutti_status tutti_heaps_create(struct tutti_heaps *heaps, struct tutti_device *device,
                                struct tutti_mesh *mesh, const struct tutti_settings *settings,
                                bool on_gpus, struct tutti_error *error)
{
    struct tutti_world *world = &heaps->world;
    struct tutti_error objection;
    uint64_t first = (uint64_t)settings->of[TUTTI_SET_FIRST_SEQUENCE];
    world->rank = (uint32_t)tutti_mesh_rank(mesh);
    world->ranks = (uint32_t)tutti_mesh_ranks(mesh);
    world->heap_bytes = (uint32_t)tutti_round_up(settings->of[TUTTI_SET_HEAP_BYTES], HEAP_UNIT);
    world->flag_mask = (1U << (settings->of[TUTTI_SET_PACKET_FLAG_BITS] - 1)) - 1;
    world->spin_polls = tutti_device_is_gpu(device) ? UINT32_MAX : spin_polls(world->ranks);
    tutti_plan_heap(world);
    TUTTI_TRY(create_state(heaps, device, first, error));
    tutti_mesh_report_departures(mesh, &world->mailbox->gone);

    if (on_gpus) {
        TUTTI_TRY(share(heaps, device, mesh, device->ordinal, first, &objection, error));
        if (objection.status == TUTTI_OK) {
            TUTTI_TRY(probe(heaps, device, mesh, &objection, error));
        }
        if (objection.status == TUTTI_OK) {
            return TUTTI_OK;
        }
        if (world->rank == 0) {
            tutti_log(tutti_warn_once(TUTTI_NO_PEER_ACCESS, objection.text),
                      TUTTI_NO_PEER_ACCESS ", which is much slower: %s", objection.text);
        }
        release_heaps(heaps);
    }
    world->spin_polls = tutti_device_is_gpu(device) ? PCIE_POLLS : world->spin_polls;
    TUTTI_TRY(share(heaps, device, mesh, TUTTI_HOST, first, &objection, error));
    *error = objection;
    return objection.status;
}

void tutti_heaps_release(struct tutti_heaps *heaps, struct tutti_device *device)
{
    release_heaps(heaps);
    tutti_pool_give(&device->local, heaps->state);
    tutti_pool_give(&device->lasting, heaps->mailbox);
    *heaps = (struct tutti_heaps){0};
}
