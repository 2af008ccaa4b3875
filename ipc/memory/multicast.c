/*
 * Rank 0 creates the object and shares it. Every rank then adds its GPU, binds its memory and maps
 * the object.
 */
#include "ipc/memory/multicast.h"

#include "base/descriptors.h"
#include "base/system.h"

/* The granules around the range that was asked for. */
struct extent {
    uint64_t lead; /* from the start of the first granule to the start of the range */
    uint64_t bytes;
};

static CUmulticastObjectProp properties_for(const struct tutti_mesh *mesh, size_t bytes)
{
    return (CUmulticastObjectProp){.numDevices = (unsigned)tutti_mesh_ranks(mesh),
                                   .size = bytes,
                                   .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
}

static tutti_status measure(const struct tutti_mesh *mesh, const struct tutti_segment *segment,
                            size_t offset, size_t bytes, struct extent *extent,
                            struct tutti_error *error)
{
    CUmulticastObjectProp properties = properties_for(mesh, segment->bytes);
    size_t granularity;
    TUTTI_TRY_CUDA(error, cuMulticastGetGranularity, &granularity, &properties,
                   CU_MULTICAST_GRANULARITY_MINIMUM);
    extent->lead = offset % granularity;
    extent->bytes = tutti_round_up(extent->lead + bytes, granularity);
    if (offset - extent->lead + extent->bytes > segment->bytes) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the memory is not a multiple of %zu bytes, the multicast granularity",
                          granularity);
    }
    return TUTTI_OK;
}

static tutti_status create_object(struct tutti_multicast *multicast, const struct tutti_mesh *mesh,
                                  int device, size_t bytes, int *descriptor,
                                  struct tutti_error *error)
{
    CUmulticastObjectProp properties = properties_for(mesh, bytes);
    CUmemGenericAllocationHandle handle;
    TUTTI_TRY_CUDA(error, cuMulticastCreate, &handle, &properties);
    multicast->object = (struct tutti_segment){.bytes = bytes, .device = device, .handle = handle};
    return tutti_segment_export(&multicast->object, descriptor, error);
}

/* If rank 0 made no object, the vote brings rank 0's reason. */
static tutti_status add_device(struct tutti_multicast *multicast, int device, struct extent mine,
                               struct extent first, int descriptor, struct tutti_error *error)
{
    if (mine.lead != first.lead || mine.bytes != first.bytes) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "its memory differs from rank 0's in size or alignment");
    }
    if (descriptor >= 0) {
        TUTTI_TRY(tutti_segment_import(&multicast->object, device, mine.bytes, descriptor, error));
    }
    return multicast->object.bytes > 0
               ? TUTTI_CUDA(error, cuMulticastAddDevice, multicast->object.handle, device)
               : TUTTI_OK;
}

static tutti_status bind_and_map(struct tutti_multicast *multicast,
                                 const struct tutti_segment *segment, size_t offset,
                                 struct extent extent, struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuMulticastBindMem, multicast->object.handle, 0, segment->handle,
                   offset - extent.lead, extent.bytes, 0);
    multicast->bound = true;
    TUTTI_TRY(tutti_mapping_reserve(&multicast->mapping, segment->device, 1, extent.bytes, error));
    TUTTI_TRY(tutti_mapping_place(&multicast->mapping, 0, &multicast->object, error));
    multicast->address = multicast->mapping.base + extent.lead;
    return TUTTI_OK;
}

static tutti_status share_object(struct tutti_multicast *multicast, struct tutti_mesh *mesh,
                                 int device, struct extent extent, struct tutti_error *fallback,
                                 struct tutti_error *error)
{
    struct extent all[TUTTI_NODE_RANKS];
    int descriptors[TUTTI_NODE_RANKS];
    int descriptor = -1;
    if (fallback->status == TUTTI_OK && tutti_mesh_rank(mesh) == 0) {
        fallback->status =
            create_object(multicast, mesh, device, extent.bytes, &descriptor, fallback);
    }
    tutti_status status = tutti_mesh_all_gather(mesh, TUTTI_TOPIC_MULTICAST, &extent, all,
                                                sizeof extent, descriptor, descriptors, error);
    if (status == TUTTI_OK && fallback->status == TUTTI_OK) {
        fallback->status = add_device(multicast, device, extent, all[0], descriptors[0], fallback);
    }
    tutti_close(&descriptor);
    tutti_close(&descriptors[0]);
    return status;
}

tutti_status tutti_multicast_create(struct tutti_multicast *multicast, struct tutti_mesh *mesh,
                                    const struct tutti_segment *segment, size_t offset,
                                    size_t bytes, struct tutti_error *fallback,
                                    struct tutti_error *error)
{
    struct extent extent = {0, 0};
    fallback->status = measure(mesh, segment, offset, bytes, &extent, fallback);
    tutti_status status = share_object(multicast, mesh, segment->device, extent, fallback, error);
    /* Binding blocks until every device is added, so nobody binds unless all have been. */
    if (status == TUTTI_OK) {
        status = tutti_mesh_vote(mesh, TUTTI_TOPIC_MULTICAST, fallback, error);
    }
    if (status == TUTTI_OK && fallback->status == TUTTI_OK) {
        fallback->status = bind_and_map(multicast, segment, offset, extent, fallback);
        status = tutti_mesh_vote(mesh, TUTTI_TOPIC_MULTICAST, fallback, error);
    }
    if (status != TUTTI_OK || fallback->status != TUTTI_OK) {
        tutti_multicast_release(multicast);
    }
    return status;
}

void tutti_multicast_release(struct tutti_multicast *multicast)
{
    struct tutti_segment *object = &multicast->object;
    tutti_mapping_release(&multicast->mapping);
    if (multicast->bound) {
        tutti_cuda.cuMulticastUnbind(object->handle, object->device, 0, object->bytes);
    }
    tutti_segment_release(object);
    *multicast = (struct tutti_multicast){0};
}
