/* Reserves the strides, and finds a range that is free on every rank. */
#include "ipc/memory/address_space.h"

#include <search.h>
#include <unistd.h>

#include "base/system.h"

#define STRIDE_UNIT ((uint64_t)4 << 30) /* NCCL's device code counts strides in these */
#define HOST_STRIDE_LIMIT ((uint64_t)256 << 30)
#define NO_ROOM UINT64_MAX

tutti_status tutti_agree_on_highest(struct tutti_mesh *mesh, uint64_t *value, bool *was_equal,
                                    struct tutti_error *error)
{
    uint64_t all[TUTTI_NODE_RANKS];
    TUTTI_TRY(tutti_mesh_all_gather(mesh, TUTTI_TOPIC_WINDOW, value, all, sizeof *value, -1, NULL,
                                    error));
    *was_equal = true;
    for (int rank = 0; rank < tutti_mesh_ranks(mesh); rank++) {
        *was_equal &= all[rank] == all[0];
        *value = all[rank] > *value ? all[rank] : *value;
    }
    return TUTTI_OK;
}

static tutti_status measure_memory(int device, size_t *bytes, struct tutti_error *error)
{
    size_t free_bytes;
    if (device != TUTTI_HOST) {
        return TUTTI_CUDA(error, cuMemGetInfo, &free_bytes, bytes);
    }
    *bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    *bytes = *bytes < HOST_STRIDE_LIMIT ? *bytes : HOST_STRIDE_LIMIT;
    return TUTTI_OK;
}

/* A stride has room for all the memory of the largest GPU. */
static tutti_status reserve(struct tutti_address_space *space, struct tutti_mesh *mesh, int device,
                            struct tutti_error *fallback, struct tutti_error *error)
{
    size_t memory = 0;
    bool was_equal;
    fallback->status = measure_memory(device, &memory, fallback);
    uint64_t stride = tutti_round_up(memory, STRIDE_UNIT);
    TUTTI_TRY(tutti_agree_on_highest(mesh, &stride, &was_equal, error));
    if (fallback->status == TUTTI_OK) {
        fallback->status = tutti_mapping_reserve(
            &space->strides, device, (uint32_t)tutti_mesh_ranks(mesh), stride, fallback);
    }
    TUTTI_TRY(tutti_mesh_vote(mesh, TUTTI_TOPIC_WINDOW, fallback, error));
    if (fallback->status != TUTTI_OK) {
        tutti_mapping_release(&space->strides);
    }
    return TUTTI_OK;
}

/* Ranges that overlap count as equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct tutti_range *a = left;
    const struct tutti_range *b = right;
    return (a->start >= b->start + b->bytes) - (b->start >= a->start + a->bytes);
}

/* The first start, from that of `wanted` on, at which it fits on this rank. */
static uint64_t find_room(struct tutti_address_space *space, struct tutti_range wanted)
{
    TUTTI_GUARD(&space->lock);
    for (struct tutti_range **found; (found = tfind(&wanted, &space->taken, compare_ranges));) {
        wanted.start = (*found)->start + (*found)->bytes;
    }
    return wanted.start + wanted.bytes <= space->strides.part_bytes ? wanted.start : NO_ROOM;
}

/* Ranks free their windows at different times, so a range that is free here may not be elsewhere.
 * They move on to the highest proposal until all propose the same. */
static tutti_status agree_on_start(struct tutti_address_space *space, struct tutti_mesh *mesh,
                                   struct tutti_range *range, struct tutti_error *error)
{
    for (bool was_equal = false; !was_equal && range->start != NO_ROOM;) {
        range->start = find_room(space, *range);
        TUTTI_TRY(tutti_agree_on_highest(mesh, &range->start, &was_equal, error));
    }
    return TUTTI_OK;
}

tutti_status tutti_address_space_claim(struct tutti_address_space *space, struct tutti_range *range,
                                       struct tutti_error *error)
{
    if (range->start == NO_ROOM) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the allocations of the communicator's windows would take more than "
                          "their %zu GiB of addresses",
                          space->strides.part_bytes >> 30);
    }
    TUTTI_GUARD(&space->lock);
    space->cursor = range->start + range->bytes;
    return tsearch(range, &space->taken, compare_ranges) != NULL ? TUTTI_OK
                                                                 : TUTTI_FAIL_MEMORY(error);
}

/* The search starts after the latest range, so it takes no longer when there are many windows. */
tutti_status tutti_address_space_take(struct tutti_address_space *space, struct tutti_mesh *mesh,
                                      int device, struct tutti_range *range,
                                      struct tutti_error *fallback, struct tutti_error *error)
{
    fallback->status = TUTTI_OK;
    if (space->strides.base == NULL) {
        TUTTI_TRY(reserve(space, mesh, device, fallback, error));
    }
    if (fallback->status != TUTTI_OK) {
        return TUTTI_OK;
    }
    range->start = space->cursor;
    TUTTI_TRY(agree_on_start(space, mesh, range, error));
    if (range->start == NO_ROOM) {
        range->start = 0;
        TUTTI_TRY(agree_on_start(space, mesh, range, error));
    }
    fallback->status = tutti_address_space_claim(space, range, fallback);
    return tutti_mesh_vote(mesh, TUTTI_TOPIC_WINDOW, fallback, error);
}

void tutti_address_space_give(struct tutti_address_space *space, struct tutti_range *range)
{
    struct tutti_range **found = tfind(range, &space->taken, compare_ranges);
    if (found != NULL && *found == range) {
        tdelete(range, &space->taken, compare_ranges);
    }
}

void tutti_address_space_release(struct tutti_address_space *space)
{
    tutti_multicast_release(&space->multicast);
    tutti_mapping_release(&space->strides);
}
