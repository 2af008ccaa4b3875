/* Looks up users' handles, and frees a resource after its last use. */
#include "runtime/device/resources.h"

#include <search.h>

#include "base/system.h"

static int compare_handles(const void *a, const void *b)
{
    return TUTTI_COMPARE((uintptr_t)a, (uintptr_t)b);
}

tutti_status tutti_resource_add(struct tutti_resource *resource, struct tutti_error *error)
{
    bool added = tsearch(resource, &resource->owner->live, compare_handles) != NULL;
    return added ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

tutti_status tutti_resources_check(const struct tutti_resources *resources,
                                   const struct tutti_resource_kind *kind, const void *handle,
                                   struct tutti_error *error)
{
    struct tutti_resource **found = tfind(handle, &resources->live, compare_handles);
    return found != NULL && (*found)->kind == kind
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is %p, expected %s", kind->name,
                            handle, kind->expected);
}

static void destroy(void *handle)
{
    struct tutti_resource *resource = handle;
    TUTTI_CONTEXT_GUARD(tutti_device_enter_relaxed(resource->owner->queue->device));
    resource->kind->destroy(resource);
}

static enum tutti_deferred_state destroy_if_unused(struct tutti_deferred *deferred)
{
    struct tutti_resource *resource = (struct tutti_resource *)deferred;
    struct tutti_resources *owner = resource->owner;
    if (!tutti_queue_is_done_with(owner->queue, &resource->usage)) {
        return TUTTI_DEFERRED_AWAITS_USER;
    }
    destroy(resource);
    owner->retiring--;
    return TUTTI_DEFERRED_DONE;
}

tutti_status tutti_resources_retire(struct tutti_resources *resources,
                                    const struct tutti_resource_kind *kind, void *handle,
                                    struct tutti_error *error)
{
    struct tutti_resource *resource = handle;
    pthread_mutex_lock(&resources->lock);
    tutti_status status = tutti_resources_check(resources, kind, handle, error);
    if (status == TUTTI_OK) {
        tdelete(resource, &resources->live, compare_handles);
        if (kind->withdraw != NULL) {
            kind->withdraw(resource);
        }
    }
    pthread_mutex_unlock(&resources->lock);
    TUTTI_TRY(status);
    resources->retiring++;
    resource->retirement.attempt = destroy_if_unused;
    tutti_reaper_add(&resource->retirement);
    return TUTTI_OK;
}

bool tutti_resources_close(struct tutti_resources *resources)
{
    tdestroy(resources->live, destroy);
    resources->live = NULL;
    return resources->retiring == 0;
}
