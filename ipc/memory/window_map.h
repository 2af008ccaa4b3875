/*
 * A symmetric window's mappings: each rank's memory, which may span several segments, in one range
 * of the address space. A segment can only be mapped whole, and a framework may keep all its
 * windows in one that fills the GPU. So windows that lie alike in the same segments share a range.
 *
 * The window owns the struct, which starts zeroed. The thread that uses the mesh makes it, and any
 * thread may release it. All calls need a current context.
 */
#pragma once

#include "ipc/memory/address_space.h"
#include "ipc/memory/handle.h"

/* One of the segments that hold this rank's memory. */
struct tutti_piece {
    char *start; /* at the user's address */
    uint64_t bytes;
    bool is_bound;
    uint64_t bound_at; /* in the multicast object */
};

struct tutti_window_map {
    struct tutti_mapped_range *range;
    uint64_t offset; /* of the window's first byte, in each stride */
    char *multicast; /* the window's first byte, or NULL */
};

/* What a rank brings to the making of a map. */
struct tutti_window_source {
    char *memory;
    uint64_t buffer_id;                 /* CUDA's for that address, or 0 on the host */
    const struct tutti_segment *first;  /* the segment in which `memory` starts */
    const struct tutti_handle *handles; /* of all ranks, each of which has shared a segment */
};

/* By address. There are none if the map has not been made. */
struct tutti_piece *tutti_pieces_of(const struct tutti_window_map *map, size_t *count);

/* Both are collective, and leave the same outcome in `fallback` on all ranks. If it is set, the map
 * is as it was before. After an error, release the map. */
TUTTI_MUST_CHECK tutti_status tutti_window_map_create(
    struct tutti_window_map *map, struct tutti_address_space *space, struct tutti_mesh *mesh,
    struct tutti_window_source source, struct tutti_error *fallback, struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_window_map_bind(struct tutti_window_map *map,
                                                    struct tutti_address_space *space,
                                                    struct tutti_mesh *mesh,
                                                    struct tutti_error *fallback,
                                                    struct tutti_error *error);

void tutti_window_map_release(struct tutti_window_map *map, struct tutti_address_space *space);
