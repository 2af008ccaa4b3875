/* Withdraws memory that the program frees, and waits for the peers where the program would notice
 * that they still have it. No wait here is without a limit. */
#include "runtime/sharing/frees.h"

#include "base/log.h"
#include "runtime/sharing/exports.h"
#include "runtime/sharing/offers.h"

/* How long after the latest free each of these calls still waits for the peers. */
#define FREE_SECONDS 0.02
#define QUERY_SECONDS 1.0
#define ALLOCATION_SECONDS 5.0

#define EXPORT_SECONDS 5.0 /* that a free waits for its own cache's thread */

enum {
    STAND_IN_BYTES = 2 << 20
};

static void on_allocation(void)
{
    if (tutti_is_in_cache) {
        return;
    }
    struct tutti_cache *cache;
    TUTTI_GUARD(&tutti_caches.lock);
    LIST_FOREACH(cache, &tutti_caches.all, link) {
        cache->memory_has_changed = true;
        if (cache->offer_count > 0 || cache->export_count > 0) {
            tutti_cache_wake(cache);
        }
    }
}

/* Waits as the program's own cuMemFree would have. A free of other memory does exactly that, where
 * cuCtxSynchronize would spoil a graph capture on any thread. */
static void wait_as_a_free_does(const struct tutti_device *device)
{
    CUdeviceptr stand_in;
    TUTTI_CONTEXT_GUARD(tutti_device_enter(device));
    tutti_is_in_cache = true;
    if (tutti_cuda.cuMemAlloc(&stand_in, STAND_IN_BYTES) == CUDA_SUCCESS) {
        tutti_cuda.cuMemFree(stand_in);
    } else {
        tutti_cuda.cuCtxSynchronize();
    }
    tutti_is_in_cache = false;
}

/* Returns false once that long has passed since the latest free, or nothing is held up. */
static bool await_peers(double seconds)
{
    double deadline = tutti_caches.latest_free + seconds;
    if (tutti_caches.held_frees == 0 || tutti_caches.is_exiting || tutti_seconds() >= deadline) {
        return false;
    }
    tutti_wait_until(&tutti_caches.changed, &tutti_caches.lock, deadline);
    return true;
}

/* Peers that are idle let go within a moment, and the free is then complete when it returns. If
 * they are busy, only the first of many frees spends that moment. */
static void finish_free(struct tutti_cache *cache, uint64_t serial)
{
    const struct tutti_device *device = cache->device;
    pthread_mutex_unlock(&tutti_caches.lock);
    wait_as_a_free_does(device);
    pthread_mutex_lock(&tutti_caches.lock);
    if (tutti_caches.is_exiting) {
        return; /* and the cache may be gone */
    }
    tutti_exports_find(cache, serial)->is_unused = true;
    tutti_cache_wake(cache);
    tutti_caches.latest_free = tutti_seconds();
    while (tutti_caches.held_frees == 1 && await_peers(FREE_SECONDS)) {
    }
}

static bool is_being_described(uint64_t serial)
{
    const struct tutti_cache *cache;
    LIST_FOREACH(cache, &tutti_caches.all, link) {
        const struct tutti_export *entry = tutti_exports_find(cache, serial);
        if (entry != NULL && entry->is_being_described) {
            return true;
        }
    }
    return false;
}

/* The driver can crash if one thread unmaps memory while another exports it. An export takes about
 * a millisecond. */
static void await_export(uint64_t serial)
{
    double deadline = tutti_seconds() + EXPORT_SECONDS;
    while (is_being_described(serial) && tutti_seconds() < deadline) {
        tutti_wait_until(&tutti_caches.changed, &tutti_caches.lock, deadline);
    }
}

/* A program unmaps memory only after its calls on it have ended, and then no peer uses it either.
 * cuMemFree itself waits for those calls. After cuMemFreeAsync the cache's thread waits for them.
 */
static bool on_free(const struct tutti_seen *memory, enum tutti_free_kind kind)
{
    if (tutti_is_in_cache) {
        return false;
    }
    struct tutti_cache *taker = NULL;
    struct tutti_cache *cache;
    TUTTI_GUARD(&tutti_caches.lock);
    await_export(memory->serial);
    LIST_FOREACH(cache, &tutti_caches.all, link) {
        struct tutti_export *entry = tutti_exports_find(cache, memory->serial);
        cache->memory_has_changed = true;
        if (entry == NULL) {
            continue;
        }
        entry->is_freed = true;
        tutti_offers_withdraw(cache, entry, TUTTI_NOT_YET_MAPPED);
        entry->must_free =
            kind != TUTTI_FREE_UNMAP && tutti_can_hold_up(cache, entry, entry->holders);
        entry->is_awaited = entry->must_free || (memory->context == NULL && entry->holders != 0);
        entry->is_unused = !entry->must_free;
        entry->drain = entry->must_free && kind == TUTTI_FREE_ASYNC ? entry->drain : 0;
        tutti_caches.held_frees += entry->is_awaited;
        tutti_caches.latest_free = entry->is_awaited ? tutti_seconds() : tutti_caches.latest_free;
        taker = entry->must_free ? cache : taker;
    }
    if (taker != NULL && kind == TUTTI_FREE) {
        finish_free(taker, memory->serial);
    }
    return taker != NULL;
}

static bool await_release(uint64_t *releases)
{
    if (tutti_is_in_cache) {
        return false;
    }
    TUTTI_GUARD(&tutti_caches.lock);
    while (tutti_caches.releases == *releases && await_peers(ALLOCATION_SECONDS)) {
    }
    bool has_changed = tutti_caches.releases != *releases;
    *releases = tutti_caches.releases;
    if (!has_changed && tutti_caches.held_frees > 0) {
        tutti_log(tutti_warn_once("peers still hold memory", ""),
                  "an allocation has failed while peers still hold memory that was freed, in %zu "
                  "allocations; expandable segments avoid that, and so does TUTTI_SHARE_BUFFERS=0",
                  tutti_caches.held_frees);
    }
    return has_changed;
}

static void await_all_releases(void)
{
    if (tutti_is_in_cache) {
        return;
    }
    TUTTI_GUARD(&tutti_caches.lock);
    while (await_peers(QUERY_SECONDS)) {
    }
}

const struct tutti_observer tutti_cache_observer = {.on_allocation = on_allocation,
                                                    .on_free = on_free,
                                                    .await_release = await_release,
                                                    .await_all_releases = await_all_releases};
