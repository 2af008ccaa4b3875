/* Passes each rank's segment to its peers as a descriptor, and maps theirs. */
#include "ipc/memory/symmetric.h"

#include "base/descriptors.h"

tutti_status tutti_symmetric_create(struct tutti_symmetric *symmetric,
                                    const struct tutti_mesh *mesh, int device, size_t bytes,
                                    struct tutti_error *error)
{
    TUTTI_TRY(tutti_segment_create(&symmetric->own, device, bytes, error));
    if (symmetric->all.base == NULL) {
        TUTTI_TRY(tutti_mapping_reserve(&symmetric->all, device, (uint32_t)tutti_mesh_ranks(mesh),
                                        bytes, error));
    }
    symmetric->reached = symmetric->all.base;
    return tutti_mapping_place(&symmetric->all, (uint32_t)tutti_mesh_rank(mesh), &symmetric->own,
                               error);
}

static tutti_status pin(struct tutti_symmetric *symmetric, struct tutti_error *error)
{
    size_t bytes = symmetric->all.parts * symmetric->all.part_bytes;
    CUdeviceptr address;
    if (TUTTI_CUDA(error, cuMemHostRegister, symmetric->all.base, bytes,
                   CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) != TUTTI_OK) {
        return tutti_error_explain(error, "pinning %zu bytes of host memory", bytes);
    }
    symmetric->pinned = true;
    TUTTI_TRY_CUDA(error, cuMemHostGetDevicePointer, &address, symmetric->all.base, 0);
    symmetric->reached = (char *)address;
    return TUTTI_OK;
}

/* A peer that sent no descriptor has a reason of its own to fall back, which the vote brings. */
static tutti_status map_peers(struct tutti_symmetric *symmetric, uint32_t me,
                              const int *descriptors, bool pins, struct tutti_error *error)
{
    for (uint32_t rank = 0; rank < symmetric->all.parts; rank++) {
        if (rank != me && descriptors[rank] < 0) {
            symmetric->reached = NULL;
            return TUTTI_OK;
        }
    }
    for (uint32_t rank = 0; rank < symmetric->all.parts; rank++) {
        if (rank != me) {
            TUTTI_TRY(tutti_mapping_import(&symmetric->all, rank, descriptors[rank], error));
        }
    }
    return pins && symmetric->all.device == TUTTI_HOST ? pin(symmetric, error) : TUTTI_OK;
}

tutti_status tutti_symmetric_share(struct tutti_symmetric *symmetric, struct tutti_mesh *mesh,
                                   enum tutti_topic topic, bool pins, struct tutti_error *fallback,
                                   struct tutti_error *error)
{
    char nothing = 0;
    int descriptor = -1;
    int descriptors[TUTTI_NODE_RANKS];
    if (fallback->status == TUTTI_OK) {
        fallback->status = tutti_segment_export(&symmetric->own, &descriptor, fallback);
    }
    tutti_status status =
        tutti_mesh_all_gather(mesh, topic, &nothing, &nothing, 0, descriptor, descriptors, error);
    if (status == TUTTI_OK && fallback->status == TUTTI_OK) {
        fallback->status =
            map_peers(symmetric, (uint32_t)tutti_mesh_rank(mesh), descriptors, pins, fallback);
    }
    tutti_close(&descriptor);
    for (int rank = 0; rank < tutti_mesh_ranks(mesh); rank++) {
        tutti_close(&descriptors[rank]);
    }
    return status;
}

void tutti_symmetric_clear(struct tutti_symmetric *symmetric)
{
    tutti_mapping_clear(&symmetric->all);
    tutti_segment_release(&symmetric->own);
}

void tutti_symmetric_release(struct tutti_symmetric *symmetric)
{
    if (symmetric->pinned) {
        tutti_cuda.cuMemHostUnregister(symmetric->all.base);
    }
    tutti_mapping_release(&symmetric->all);
    tutti_segment_release(&symmetric->own);
    *symmetric = (struct tutti_symmetric){0};
}
