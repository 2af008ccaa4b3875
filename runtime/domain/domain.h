/* The ranks that can store into each other's memory, and the memory that their kernels work in.
 * Every communicator has one domain for each node. The communicator owns this rank's part, which
 * starts zeroed. After init only the windows and the resources change, under the resources' lock.
 */
#pragma once

#include "base/settings.h"
#include "ipc/memory/multicast.h"
#include "ipc/memory/symmetric.h"
#include "runtime/device/resources.h"
#include "runtime/domain/window_index.h"

struct tutti_domain {
    struct tutti_device *device;
    struct tutti_mesh *mesh;
    struct tutti_symmetric heaps;
    struct tutti_multicast multicast; /* over the heaps */
    struct tutti_pool_block *state;   /* holds this rank's tutti_state */
    struct tutti_dev_comm dev_comm;   /* the kernels' view of all this */
    struct tutti_resources resources;
    struct tutti_window_index windows; /* those that are not staged */
    uint64_t registrations;            /* of windows, so far */
};

/* Makes the state and the heaps. It is collective, and needs an entered device. The heaps go into
 * GPU memory if `on_gpus` and every GPU turns out to reach every other, and else into host memory.
 */
TUTTI_MUST_CHECK tutti_status tutti_domain_create(struct tutti_domain *domain,
                                                  const struct tutti_settings *settings,
                                                  bool on_gpus, struct tutti_error *error);

/* Undoes as much as was made, on an entered device. */
void tutti_domain_release(struct tutti_domain *domain);

static inline bool tutti_heaps_are_on_host(const struct tutti_domain *domain)
{
    return domain->heaps.all.device == TUTTI_HOST;
}
