/* The part of a heap before its staging holds counters, flags and messages that have yet to be
 * received. It waits in host memory, so that the kernels find all as they left it. */
#include "runtime/domain/suspension.h"

#include <stdlib.h>

#include "base/system.h"

static void set_suspended(struct tutti_domain *domain, bool is_suspended)
{
    TUTTI_GUARD(&domain->resources.queue->lock);
    domain->is_suspended = is_suspended;
}

static char *own_heap(const struct tutti_domain *domain)
{
    return domain->dev_comm.heaps + (size_t)domain->dev_comm.rank * domain->dev_comm.heap_bytes;
}

static tutti_status save(struct tutti_domain *domain, struct tutti_error *error)
{
    size_t bytes = domain->dev_comm.staging_offset;
    domain->saved_heap = malloc(bytes);
    return domain->saved_heap != NULL ? tutti_device_copy(domain->device, domain->saved_heap,
                                                          own_heap(domain), bytes, error)
                                      : TUTTI_FAIL_MEMORY(error);
}

static void finish_suspension(struct tutti_domain *domain)
{
    free(domain->saved_heap);
    domain->saved_heap = NULL;
    set_suspended(domain, false);
}

static void give_back(struct tutti_domain *domain)
{
    tutti_multicast_clear(&domain->multicast);
    tutti_symmetric_clear(&domain->heaps);
}

/* Only the context knows of every graph that is being replayed. */
static tutti_status await_kernels(const struct tutti_domain *domain, struct tutti_error *error)
{
    return tutti_device_is_gpu(domain->device)
               ? tutti_cuda_check(error, tutti_cuda.cuCtxSynchronize(), "cuCtxSynchronize")
               : TUTTI_OK;
}

/* After the first vote no peer's kernel writes to this heap. After the last no peer maps it. */
tutti_status tutti_domain_suspend(struct tutti_domain *domain, struct tutti_error *fallback,
                                  struct tutti_error *error)
{
    set_suspended(domain, true);
    fallback->status = await_kernels(domain, fallback);
    TUTTI_TRY(tutti_mesh_vote(domain->mesh, TUTTI_TOPIC_SUSPEND, fallback, error));
    if (fallback->status == TUTTI_OK && tutti_suspendable_bytes(domain) > 0) {
        fallback->status = save(domain, fallback);
        TUTTI_TRY(tutti_mesh_vote(domain->mesh, TUTTI_TOPIC_SUSPEND, fallback, error));
        if (fallback->status == TUTTI_OK) {
            give_back(domain);
            return tutti_mesh_vote(domain->mesh, TUTTI_TOPIC_SUSPEND, fallback, error);
        }
    }
    if (fallback->status != TUTTI_OK) {
        finish_suspension(domain);
    }
    return TUTTI_OK;
}

/* Graphs that were captured earlier may use the multicast address, so that must come back too. */
static tutti_status restore(struct tutti_domain *domain, struct tutti_error *fallback,
                            struct tutti_error *error)
{
    struct tutti_symmetric *heaps = &domain->heaps;
    fallback->status = tutti_symmetric_create(heaps, domain->mesh, domain->device->ordinal,
                                              heaps->all.part_bytes, fallback);
    TUTTI_TRY(
        tutti_symmetric_share(heaps, domain->mesh, TUTTI_TOPIC_RESUME, false, fallback, error));
    if (fallback->status == TUTTI_OK && heaps->reached != NULL) {
        fallback->status = tutti_device_copy(domain->device, own_heap(domain), domain->saved_heap,
                                             domain->dev_comm.staging_offset, fallback);
    }
    TUTTI_TRY(tutti_mesh_vote(domain->mesh, TUTTI_TOPIC_RESUME, fallback, error));
    return fallback->status == TUTTI_OK && domain->dev_comm.multicast != NULL
               ? tutti_multicast_create_over(&domain->multicast, domain->mesh, &heaps->own,
                                             fallback, error)
               : TUTTI_OK;
}

tutti_status tutti_domain_resume(struct tutti_domain *domain, struct tutti_error *fallback,
                                 struct tutti_error *error)
{
    fallback->status = TUTTI_OK;
    TUTTI_TRY(tutti_suspendable_bytes(domain) > 0
                  ? restore(domain, fallback, error)
                  : tutti_mesh_vote(domain->mesh, TUTTI_TOPIC_RESUME, fallback, error));
    if (fallback->status == TUTTI_OK) {
        finish_suspension(domain);
    } else {
        give_back(domain);
    }
    return TUTTI_OK;
}
