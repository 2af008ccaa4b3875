/* Rank 0 creates the object and shares it. Every rank then adds its GPU, and maps the object. */
#include "ipc/memory/multicast.h"

#include "base/descriptors.h"

static tutti_status create_object(struct tutti_multicast *multicast, int ranks, int device,
                                  size_t bytes, int *descriptor, struct tutti_error *error)
{
    CUmulticastObjectProp properties = {.numDevices = (unsigned)ranks,
                                        .size = bytes,
                                        .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    CUmemGenericAllocationHandle handle;
    size_t granularity;
    TUTTI_TRY_CUDA(error, cuMulticastGetGranularity, &granularity, &properties,
                   CU_MULTICAST_GRANULARITY_MINIMUM);
    if (bytes % granularity != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the memory is not a multiple of %zu bytes, the multicast granularity",
                          granularity);
    }
    TUTTI_TRY_CUDA(error, cuMulticastCreate, &handle, &properties);
    multicast->object = (struct tutti_segment){.bytes = bytes, .device = device, .handle = handle};
    return tutti_segment_export(&multicast->object, descriptor, error);
}

/* If rank 0 made no object, the vote brings rank 0's reason. */
static tutti_status add_device(struct tutti_multicast *multicast, int device, size_t bytes,
                               int descriptor, struct tutti_error *error)
{
    if (descriptor >= 0) {
        TUTTI_TRY(tutti_segment_import(&multicast->object, device, bytes, descriptor, error));
    }
    return multicast->object.bytes > 0
               ? TUTTI_CUDA(error, cuMulticastAddDevice, multicast->object.handle, device)
               : TUTTI_OK;
}

static tutti_status share_object(struct tutti_multicast *multicast, struct tutti_mesh *mesh,
                                 int device, size_t bytes, struct tutti_error *fallback,
                                 struct tutti_error *error)
{
    int descriptors[TUTTI_NODE_RANKS];
    int descriptor = -1;
    char nothing = 0;
    fallback->status =
        tutti_mesh_rank(mesh) == 0
            ? create_object(multicast, tutti_mesh_ranks(mesh), device, bytes, &descriptor, fallback)
            : TUTTI_OK;
    tutti_status status = tutti_mesh_all_gather(mesh, TUTTI_TOPIC_MULTICAST, &nothing, &nothing, 0,
                                                descriptor, descriptors, error);
    if (status == TUTTI_OK && fallback->status == TUTTI_OK) {
        fallback->status = add_device(multicast, device, bytes, descriptors[0], fallback);
    }
    tutti_close(&descriptor);
    tutti_close(&descriptors[0]);
    return status;
}

/* Binds `whole` first, unless it is NULL. */
static tutti_status map(struct tutti_multicast *multicast, const struct tutti_segment *whole,
                        struct tutti_error *error)
{
    const struct tutti_segment *object = &multicast->object;
    if (whole != NULL) {
        TUTTI_TRY(tutti_multicast_bind(multicast, 0, whole, error));
        multicast->is_bound_whole = true;
    }
    if (multicast->mapping.base == NULL) {
        TUTTI_TRY(
            tutti_mapping_reserve(&multicast->mapping, object->device, 1, object->bytes, error));
    }
    TUTTI_TRY(tutti_mapping_place(&multicast->mapping, 0, object, error));
    multicast->address = multicast->mapping.base;
    return TUTTI_OK;
}

static tutti_status create(struct tutti_multicast *multicast, struct tutti_mesh *mesh, int device,
                           size_t bytes, const struct tutti_segment *whole,
                           struct tutti_error *fallback, struct tutti_error *error)
{
    tutti_status status = share_object(multicast, mesh, device, bytes, fallback, error);
    /* Binding and mapping block until every device is added, so they wait until all have been. */
    if (status == TUTTI_OK) {
        status = tutti_mesh_vote(mesh, TUTTI_TOPIC_MULTICAST, fallback, error);
    }
    if (status == TUTTI_OK && fallback->status == TUTTI_OK) {
        fallback->status = map(multicast, whole, fallback);
        status = tutti_mesh_vote(mesh, TUTTI_TOPIC_MULTICAST, fallback, error);
    }
    if (status != TUTTI_OK || fallback->status != TUTTI_OK) {
        tutti_multicast_clear(multicast);
    }
    return status;
}

tutti_status tutti_multicast_create(struct tutti_multicast *multicast, struct tutti_mesh *mesh,
                                    int device, size_t bytes, struct tutti_error *fallback,
                                    struct tutti_error *error)
{
    return create(multicast, mesh, device, bytes, NULL, fallback, error);
}

tutti_status tutti_multicast_create_over(struct tutti_multicast *multicast, struct tutti_mesh *mesh,
                                         const struct tutti_segment *segment,
                                         struct tutti_error *fallback, struct tutti_error *error)
{
    return create(multicast, mesh, segment->device, segment->bytes, segment, fallback, error);
}

tutti_status tutti_multicast_bind(const struct tutti_multicast *multicast, size_t at,
                                  const struct tutti_segment *segment, struct tutti_error *error)
{
    return TUTTI_CUDA(error, cuMulticastBindMem, multicast->object.handle, at, segment->handle, 0,
                      segment->bytes, 0);
}

void tutti_multicast_unbind(const struct tutti_multicast *multicast, size_t at, size_t bytes)
{
    tutti_cuda.cuMulticastUnbind(multicast->object.handle, multicast->object.device, at, bytes);
}

void tutti_multicast_clear(struct tutti_multicast *multicast)
{
    tutti_mapping_clear(&multicast->mapping);
    if (multicast->is_bound_whole) {
        tutti_multicast_unbind(multicast, 0, multicast->object.bytes);
    }
    tutti_segment_release(&multicast->object);
    *multicast = (struct tutti_multicast){.mapping = multicast->mapping};
}

void tutti_multicast_release(struct tutti_multicast *multicast)
{
    tutti_multicast_clear(multicast);
    tutti_mapping_release(&multicast->mapping);
}
