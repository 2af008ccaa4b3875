/* Passes a window's segments to the peers one by one, maps them, and binds them to the switch. */
#include "ipc/memory/window_map.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/system.h"
#include "base/words.h"

/* The segments of one rank in a range. */
struct part {
    uint64_t buffer_id; /* 0 if there are several, and the range is then not shared */
    uint64_t bytes;
    uint64_t shift; /* from the start of the range */
};

struct tutti_mapped_range {
    struct part parts[TUTTI_NODE_RANKS]; /* the key in the space's tree */
    struct tutti_range range;
    uint64_t mapped_bytes[TUTTI_NODE_RANKS];
    struct tutti_words pieces; /* holds tutti_piece structs */
    bool is_shared;            /* it is complete, and in the tree */
    int windows;               /* under the space's lock */
};

struct tutti_piece *tutti_pieces_of(const struct tutti_window_map *map, size_t *count)
{
    struct tutti_words pieces = map->range != NULL ? map->range->pieces : (struct tutti_words){0};
    *count = pieces.count * sizeof *pieces.at / sizeof(struct tutti_piece);
    return (struct tutti_piece *)pieces.at;
}

static uint64_t start_of(const struct tutti_mapped_range *range, int rank)
{
    return range->range.start + range->parts[rank].shift;
}

static int compare_parts(const void *left, const void *right)
{
    return memcmp(left, right, TUTTI_NODE_RANKS * sizeof(struct part));
}

static tutti_status list_pieces(struct tutti_words *pieces, struct tutti_window_source source,
                                const struct tutti_handle *own, struct part *part,
                                struct tutti_error *error)
{
    struct tutti_piece piece = {.start = source.memory - own->offset,
                                .bytes = own->allocation_bytes};
    *part = (struct part){source.buffer_id, piece.bytes, 0};
    tutti_words_add(pieces, &piece, sizeof piece);
    while (part->bytes < own->offset + own->bytes) {
        CUdeviceptr start;
        size_t bytes;
        if (source.first->device == TUTTI_HOST) {
            return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it spans more than one allocation");
        }
        piece.start += piece.bytes;
        TUTTI_TRY_CUDA(error, cuMemGetAddressRange, &start, &bytes, (CUdeviceptr)piece.start);
        piece.bytes = bytes;
        *part = (struct part){0, part->bytes + bytes, 0};
        tutti_words_add(pieces, &piece, sizeof piece);
    }
    return pieces->lacks_memory ? TUTTI_FAIL_MEMORY(error) : TUTTI_OK;
}

/* Each rank's first segment is shifted until the windows start at one offset, which works if the
 * shifts are whole granules. */
static tutti_status lay_out(struct tutti_window_map *map, struct tutti_window_source source,
                            const struct part *parts, int ranks, struct tutti_error *error)
{
    const struct tutti_handle *handles = source.handles;
    struct tutti_mapped_range *range = map->range;
    size_t granularity;
    TUTTI_TRY(tutti_segment_granularity(source.first->device, &granularity, error));
    for (int rank = 0; rank < ranks; rank++) {
        map->offset = handles[rank].offset > map->offset ? handles[rank].offset : map->offset;
        if (handles[rank].offset % granularity != handles[0].offset % granularity) {
            return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                              "it starts %" PRIu64
                              " bytes into its allocation on rank 0 and %" PRIu64
                              " on rank %d, expected them to differ by a multiple of %zu",
                              handles[0].offset, handles[rank].offset, rank, granularity);
        }
    }
    for (int rank = 0; rank < ranks; rank++) {
        range->parts[rank] = parts[rank];
        range->parts[rank].shift = map->offset - handles[rank].offset;
        uint64_t end = range->parts[rank].shift + parts[rank].bytes;
        range->range.bytes = end > range->range.bytes ? end : range->range.bytes;
    }
    return TUTTI_OK;
}

/* Collective. Gives the map a range that has its size and its parts, and no place yet. */
static tutti_status describe(struct tutti_window_map *map, struct tutti_mesh *mesh,
                             struct tutti_window_source source, struct tutti_error *fallback,
                             struct tutti_error *error)
{
    struct part parts[TUTTI_NODE_RANKS];
    struct part own = {0, 0, 0};
    map->range = malloc(sizeof *map->range);
    if (map->range == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *map->range = (struct tutti_mapped_range){.windows = 1};
    fallback->status = list_pieces(&map->range->pieces, source,
                                   &source.handles[tutti_mesh_rank(mesh)], &own, fallback);
    TUTTI_TRY(
        tutti_mesh_all_gather(mesh, TUTTI_TOPIC_WINDOW, &own, parts, sizeof own, -1, NULL, error));
    if (fallback->status == TUTTI_OK) {
        fallback->status = lay_out(map, source, parts, tutti_mesh_ranks(mesh), fallback);
    }
    return tutti_mesh_vote(mesh, TUTTI_TOPIC_WINDOW, fallback, error);
}

static void switch_to_shared_range(struct tutti_window_map *map, struct tutti_address_space *space)
{
    TUTTI_GUARD(&space->lock);
    struct tutti_mapped_range **found = tfind(map->range, &space->shared, compare_parts);
    if (found != NULL) {
        tutti_words_release(&map->range->pieces);
        free(map->range);
        map->range = *found;
        map->range->windows++;
    }
}

static tutti_status offer_range(struct tutti_mapped_range *range, struct tutti_address_space *space,
                                struct tutti_error *error)
{
    for (uint32_t rank = 0; rank < space->strides.parts; rank++) {
        if (range->parts[rank].buffer_id == 0) {
            return TUTTI_OK;
        }
    }
    TUTTI_GUARD(&space->lock);
    range->is_shared = tsearch(range, &space->shared, compare_parts) != NULL;
    return range->is_shared ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

static tutti_status append(struct tutti_mapped_range *range,
                           const struct tutti_address_space *space, int rank,
                           const struct tutti_segment *segment, struct tutti_error *error)
{
    char *at = tutti_address_of(space, rank, start_of(range, rank) + range->mapped_bytes[rank]);
    TUTTI_TRY(tutti_segment_map(segment, at, error));
    range->mapped_bytes[rank] += segment->bytes;
    return tutti_grant_access(at, segment->bytes, segment->device, error);
}

static tutti_status append_own(struct tutti_window_map *map,
                               const struct tutti_address_space *space, int rank,
                               const struct tutti_segment *first, size_t index, int *descriptor,
                               struct tutti_error *error)
{
    size_t count;
    char *start = tutti_pieces_of(map, &count)[index].start;
    struct tutti_segment later = {0};
    const struct tutti_segment *segment = index == 0 ? first : &later;
    if (index > 0) {
        TUTTI_TRY(tutti_segment_retain(&later, first->device, start, &start, error));
    }
    tutti_status status = tutti_segment_export(segment, descriptor, error);
    if (status == TUTTI_OK && !map->range->is_shared) {
        status = append(map->range, space, rank, segment, error);
    }
    tutti_segment_release(&later);
    return status;
}

static tutti_status append_peer(struct tutti_mapped_range *range,
                                const struct tutti_address_space *space, int rank, uint64_t bytes,
                                int descriptor, struct tutti_error *error)
{
    struct tutti_segment segment;
    TUTTI_TRY(tutti_segment_import(&segment, space->strides.device, bytes, descriptor, error));
    tutti_status status = append(range, space, rank, &segment, error);
    tutti_segment_release(&segment);
    return status;
}

/* Each rank sends its segment with that index. One that has no more, or has failed, sends 0 bytes.
 * `has_sent` says whether any rank had one. */
static tutti_status exchange_segments(struct tutti_window_map *map,
                                      const struct tutti_address_space *space,
                                      struct tutti_mesh *mesh, const struct tutti_segment *first,
                                      size_t index, bool *has_sent, struct tutti_error *fallback,
                                      struct tutti_error *error)
{
    uint64_t sizes[TUTTI_NODE_RANKS] = {0};
    int descriptors[TUTTI_NODE_RANKS];
    int me = tutti_mesh_rank(mesh);
    int descriptor = -1;
    uint64_t bytes = 0;
    size_t count;
    const struct tutti_piece *pieces = tutti_pieces_of(map, &count);
    if (index < count && fallback->status == TUTTI_OK) {
        fallback->status = append_own(map, space, me, first, index, &descriptor, fallback);
        bytes = fallback->status == TUTTI_OK ? pieces[index].bytes : 0;
    }
    tutti_status status = tutti_mesh_all_gather(mesh, TUTTI_TOPIC_WINDOW, &bytes, sizes,
                                                sizeof bytes, descriptor, descriptors, error);
    tutti_close(&descriptor);
    *has_sent = false;
    for (int rank = 0; rank < tutti_mesh_ranks(mesh); rank++) {
        *has_sent |= sizes[rank] > 0;
        if (rank != me && sizes[rank] > 0 && !map->range->is_shared &&
            fallback->status == TUTTI_OK) {
            fallback->status =
                append_peer(map->range, space, rank, sizes[rank], descriptors[rank], fallback);
        }
        tutti_close(&descriptors[rank]);
    }
    return status;
}

/* Ranks free their windows at different times, so only some may still have a shared range. The
 * others map it again at the same place, which nothing else can have taken meanwhile. */
static tutti_status place_and_map(struct tutti_window_map *map, struct tutti_address_space *space,
                                  struct tutti_mesh *mesh, const struct tutti_segment *first,
                                  struct tutti_error *fallback, struct tutti_error *error)
{
    struct tutti_range *range = &map->range->range;
    uint64_t end = map->range->is_shared ? range->start + range->bytes : 0;
    bool was_equal;
    TUTTI_TRY(tutti_agree_on_highest(mesh, &end, &was_equal, error));
    if (end == 0) {
        TUTTI_TRY(tutti_address_space_take(space, mesh, first->device, range, fallback, error));
    } else if (!map->range->is_shared) {
        range->start = end - range->bytes;
        fallback->status = tutti_address_space_claim(space, range, fallback);
    }
    bool goes_on = end == 0 || !was_equal;
    for (size_t index = 0; goes_on; index++) {
        TUTTI_TRY(exchange_segments(map, space, mesh, first, index, &goes_on, fallback, error));
    }
    if (fallback->status == TUTTI_OK) {
        fallback->status = offer_range(map->range, space, fallback);
    }
    map->offset += range->start;
    return tutti_mesh_vote(mesh, TUTTI_TOPIC_WINDOW, fallback, error);
}

tutti_status tutti_window_map_create(struct tutti_window_map *map,
                                     struct tutti_address_space *space, struct tutti_mesh *mesh,
                                     struct tutti_window_source source,
                                     struct tutti_error *fallback, struct tutti_error *error)
{
    TUTTI_TRY(describe(map, mesh, source, fallback, error));
    if (fallback->status == TUTTI_OK) {
        switch_to_shared_range(map, space);
        TUTTI_TRY(place_and_map(map, space, mesh, source.first, fallback, error));
    }
    if (fallback->status != TUTTI_OK) {
        tutti_window_map_release(map, space);
    }
    return TUTTI_OK;
}

static tutti_status bind_piece(struct tutti_piece *piece, const struct tutti_address_space *space,
                               uint64_t at, struct tutti_error *error)
{
    struct tutti_segment segment;
    char *start;
    TUTTI_TRY(tutti_segment_retain(&segment, space->strides.device, piece->start, &start, error));
    tutti_status status = tutti_multicast_bind(&space->multicast, at, &segment, error);
    tutti_segment_release(&segment);
    piece->is_bound = status == TUTTI_OK;
    piece->bound_at = at;
    return status;
}

/* What has been bound stays so until the range is freed, even if another rank has failed. */
tutti_status tutti_window_map_bind(struct tutti_window_map *map, struct tutti_address_space *space,
                                   struct tutti_mesh *mesh, struct tutti_error *fallback,
                                   struct tutti_error *error)
{
    uint64_t at = start_of(map->range, tutti_mesh_rank(mesh));
    size_t count;
    struct tutti_piece *pieces = tutti_pieces_of(map, &count);
    fallback->status = TUTTI_OK;
    if (space->multicast.address == NULL) {
        TUTTI_TRY(tutti_multicast_create(&space->multicast, mesh, space->strides.device,
                                         space->strides.part_bytes, fallback, error));
    }
    for (size_t index = 0; index < count && fallback->status == TUTTI_OK; index++) {
        fallback->status =
            pieces[index].is_bound ? TUTTI_OK : bind_piece(&pieces[index], space, at, fallback);
        at += pieces[index].bytes;
    }
    TUTTI_TRY(tutti_mesh_vote(mesh, TUTTI_TOPIC_MULTICAST, fallback, error));
    map->multicast = fallback->status == TUTTI_OK ? space->multicast.address + map->offset : NULL;
    return TUTTI_OK;
}

static void free_range(const struct tutti_window_map *map, struct tutti_address_space *space)
{
    struct tutti_mapped_range *range = map->range;
    size_t count;
    const struct tutti_piece *pieces = tutti_pieces_of(map, &count);
    for (size_t index = 0; index < count && pieces[index].is_bound; index++) {
        tutti_multicast_unbind(&space->multicast, pieces[index].bound_at, pieces[index].bytes);
    }
    for (int rank = 0; rank < (int)space->strides.parts; rank++) {
        if (range->mapped_bytes[rank] > 0) {
            tutti_unmap(tutti_address_of(space, rank, start_of(range, rank)),
                        range->mapped_bytes[rank], space->strides.device);
        }
    }
    if (range->is_shared) {
        tdelete(range, &space->shared, compare_parts);
    }
    tutti_address_space_give(space, &range->range);
    tutti_words_release(&range->pieces);
    free(range);
}

/* The lock is held throughout, so that a range is either in the tree or free. */
void tutti_window_map_release(struct tutti_window_map *map, struct tutti_address_space *space)
{
    TUTTI_GUARD(&space->lock);
    if (map->range != NULL && --map->range->windows == 0) {
        free_range(map, space);
    }
    *map = (struct tutti_window_map){0};
}
