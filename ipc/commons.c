#include "ipc/commons.h"

#include "base/descriptors.h"
#include "base/system.h"

tutti_status tutti_commons_create(struct tutti_commons *commons, const struct tutti_mesh *mesh,
                                  int device, size_t bytes, struct tutti_error *error)
{
    TUTTI_TRY(tutti_segment_create(&commons->own, device, bytes, error));
    TUTTI_TRY(tutti_mapping_reserve(&commons->all, device, (uint32_t)tutti_mesh_ranks(mesh), bytes,
                                    error));
    commons->reached = commons->all.base;
    return tutti_mapping_place(&commons->all, (uint32_t)tutti_mesh_rank(mesh), &commons->own,
                               error);
}

static tutti_status pin(struct tutti_commons *commons, struct tutti_error *error)
{
    size_t bytes = commons->all.parts * commons->all.part_bytes;
    CUdeviceptr address;
    if (TUTTI_CUDA(error, cuMemHostRegister, commons->all.base, bytes,
                   CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP) != TUTTI_OK) {
        return tutti_error_explain(error, "pinning %zu bytes of host memory", bytes);
    }
    commons->pinned = true;
    TUTTI_TRY_CUDA(error, cuMemHostGetDevicePointer, &address, commons->all.base, 0);
    commons->reached = (char *)address;
    return TUTTI_OK;
}

/* A peer that sent no descriptor has an objection of its own, which the vote brings. */
static tutti_status map_peers(struct tutti_commons *commons, uint32_t me, const int *descriptors,
                              bool pins, struct tutti_error *error)
{
    for (uint32_t rank = 0; rank < commons->all.parts; rank++) {
        if (rank != me && descriptors[rank] < 0) {
            commons->reached = NULL;
            return TUTTI_OK;
        }
    }
    for (uint32_t rank = 0; rank < commons->all.parts; rank++) {
        if (rank != me) {
            TUTTI_TRY(tutti_mapping_import(&commons->all, rank, descriptors[rank], error));
        }
    }
    return pins && commons->all.device == TUTTI_HOST ? pin(commons, error) : TUTTI_OK;
}

tutti_status tutti_commons_share(struct tutti_commons *commons, struct tutti_mesh *mesh,
                                 enum tutti_topic topic, bool pins, struct tutti_error *objection,
                                 struct tutti_error *error)
{
    char nothing = 0;
    int descriptor = -1;
    int descriptors[TUTTI_NODE_RANKS];
    if (objection->status == TUTTI_OK) {
        objection->status = tutti_segment_export(&commons->own, &descriptor, objection);
    }
    tutti_status status =
        tutti_mesh_exchange(mesh, topic, &nothing, &nothing, 0, descriptor, descriptors, error);
    if (status == TUTTI_OK && objection->status == TUTTI_OK) {
        objection->status =
            map_peers(commons, (uint32_t)tutti_mesh_rank(mesh), descriptors, pins, objection);
    }
    tutti_close(&descriptor);
    for (int rank = 0; rank < tutti_mesh_ranks(mesh); rank++) {
        tutti_close(&descriptors[rank]);
    }
    return status;
}

void tutti_commons_release(struct tutti_commons *commons)
{
    if (commons->pinned) {
        tutti_cuda.cuMemHostUnregister(commons->all.base);
    }
    tutti_mapping_release(&commons->all);
    tutti_segment_release(&commons->own);
    *commons = (struct tutti_commons){0};
}
