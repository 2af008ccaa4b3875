/* The memory that a communicator's kernels work in: the node's heaps, this rank's state, and the
 * mailbox. It starts zeroed, and releasing it undoes as much as was made. */
#pragma once

#include "base/settings.h"
#include "ipc/memory/multicast.h"
#include "ipc/memory/symmetric.h"
#include "runtime/device/device.h"

struct tutti_heaps {
    struct tutti_dev_comm dev_comm;
    struct tutti_symmetric symmetric;
    struct tutti_multicast multicast;
    struct tutti_pool_block *state;
    struct tutti_pool_block *host_flags;
};

/* Collective, on an entered device. The heaps go into GPU memory if `on_gpus` and every GPU turns
 * out to reach every other, and into host memory if not. */
TUTTI_MUST_CHECK tutti_status tutti_heaps_create(struct tutti_heaps *heaps,
                                                 struct tutti_device *device,
                                                 struct tutti_mesh *mesh,
                                                 const struct tutti_settings *settings,
                                                 bool on_gpus, struct tutti_error *error);

void tutti_heaps_release(struct tutti_heaps *heaps, struct tutti_device *device);

static inline bool tutti_heaps_are_on_host(const struct tutti_heaps *heaps)
{
    return heaps->symmetric.all.device == TUTTI_HOST;
}
