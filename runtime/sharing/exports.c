/* The owner's side of each allocation: from the first MAP to the last UNMAPPED. */
#include "runtime/sharing/exports.h"

#include <fcntl.h>
#include <search.h>
#include <stdlib.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "runtime/sharing/peers.h"

enum {
    UNANSWERED_LIMIT = 4 /* for each peer; it bounds the descriptors that are in flight */
};

static int compare_serials(const void *a, const void *b)
{
    return TUTTI_COMPARE(((const struct tutti_seen *)a)->serial,
                         ((const struct tutti_seen *)b)->serial);
}

struct tutti_export *tutti_exports_find(const struct tutti_cache *cache, uint64_t serial)
{
    struct tutti_export **found =
        tfind(&(struct tutti_seen){.serial = serial}, &cache->exports_by_serial, compare_serials);
    return found != NULL ? *found : NULL;
}

/* Only one cache may take a cuMemFree over, so that is the cache of the memory's own context. */
struct tutti_export *tutti_exports_add(struct tutti_cache *cache, const struct tutti_seen *memory)
{
    struct tutti_export *entry =
        cache->export_count < TUTTI_EXPORT_LIMIT ? calloc(1, sizeof *entry) : NULL;
    if (entry == NULL) {
        return NULL;
    }
    entry->memory = *memory;
    if (tsearch(entry, &cache->exports_by_serial, compare_serials) == NULL) {
        free(entry);
        return NULL;
    }
    if (memory->context != NULL && memory->context != cache->device->context) {
        entry->obstacle = TUTTI_UNSHAREABLE;
        entry->is_unused = true;
    }
    LIST_INSERT_HEAD(&cache->exports, entry, link);
    cache->export_count++;
    return entry;
}

static void remove_export(struct tutti_cache *cache, struct tutti_export *entry)
{
    tutti_caches.held_frees -= entry->is_awaited;
    tutti_caches.releases += entry->is_awaited;
    cache->memory_has_changed |= entry->is_freed;
    cache->export_count--;
    tdelete(entry, &cache->exports_by_serial, compare_serials);
    LIST_REMOVE(entry, link);
    free(entry);
}

void tutti_exports_take_answer(struct tutti_cache *cache, uint32_t peer,
                               enum tutti_cache_topic topic,
                               const struct tutti_cache_message *message)
{
    struct tutti_export *entry = tutti_exports_find(cache, message->serial);
    uint64_t bit = 1ULL << peer;
    cache->peers[peer].unanswered -= topic != TUTTI_UNMAPPED;
    if (entry == NULL || (entry->holders & bit) == 0) {
        return;
    }
    if (topic == TUTTI_UNMAPPED) {
        entry->holders &= ~(entry->closing & bit);
        entry->closing &= ~bit;
    } else if (entry->closing & bit) {
        return; /* the answer to the UNMAP follows */
    } else if (topic == TUTTI_MAPPED) {
        entry->mapped |= bit;
        entry->distances[peer] = message->address - entry->memory.start;
    } else {
        entry->holders &= ~bit;
        entry->refused |= bit;
    }
}

void tutti_exports_forget_peer(struct tutti_cache *cache, uint32_t peer)
{
    struct tutti_export *entry;
    uint64_t others = ~(1ULL << peer);
    LIST_FOREACH(entry, &cache->exports, link) {
        entry->holders &= others;
        entry->mapped &= others;
        entry->closing &= others;
    }
}

/* The peers that some communicator has and, with `for_map`, that can take another MAP. */
static uint64_t peers_in_use(const struct tutti_cache *cache, bool for_map)
{
    uint64_t mask = 0;
    for (int number = 0; number < TUTTI_PEER_LIMIT; number++) {
        const struct tutti_cache_peer *peer = &cache->peers[number];
        bool has_room = peer->inbox >= 0 && peer->unanswered < UNANSWERED_LIMIT;
        mask |= (uint64_t)(peer->users > 0 && (!for_map || has_room)) << number;
    }
    return mask;
}

/* Returns the latest drain that an export waits for. A peer that no communicator has is in no
 * kernel, so it need not wait for one. */
static uint64_t send_unmaps(struct tutti_cache *cache)
{
    uint64_t in_use = peers_in_use(cache, false);
    uint64_t drain = 0;
    struct tutti_export *entry;
    LIST_FOREACH(entry, &cache->exports, link) {
        if (entry->drain != 0 && entry->drain <= cache->drains_ended) {
            entry->drain = 0;
            entry->is_unused = true;
        }
        drain = entry->drain > drain ? entry->drain : drain;
        uint64_t leaving = entry->holders & ~entry->closing & (entry->is_unused ? ~0ULL : ~in_use);
        for (uint64_t rest = leaving; rest != 0; rest &= rest - 1) {
            tutti_peers_send(cache, (uint32_t)__builtin_ctzll(rest), TUTTI_UNMAP,
                             &(struct tutti_cache_message){.serial = entry->memory.serial}, -1);
        }
        entry->closing |= leaving;
        entry->mapped &= ~leaving;
        entry->wanted &= in_use;
        entry->refused &= in_use;
    }
    return drain;
}

static CUresult ask_driver(uintptr_t address, uint64_t *buffer_id,
                           struct tutti_cache_message *message)
{
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {buffer_id, &message->range_start, &message->range_bytes};
    return tutti_cuda.cuPointerGetAttributes(TUTTI_COUNT(attributes), attributes, values, address);
}

/* It runs without the lock. */
static tutti_status describe(int device, const struct tutti_seen *memory, uint64_t *buffer_id,
                             struct tutti_cache_message *message, int *descriptor,
                             struct tutti_error *error)
{
    struct tutti_segment segment = {0};
    *message = (struct tutti_cache_message){.serial = memory->serial, .address = memory->start};
    TUTTI_TRY(tutti_cuda_check(error, ask_driver(memory->start, buffer_id, message),
                               "cuPointerGetAttributes"));
    tutti_status status = tutti_handle_of_gpu_memory(&message->handle, &segment, device,
                                                     (char *)memory->start, memory->bytes, error);
    if (status == TUTTI_OK && segment.bytes > 0) {
        status = tutti_segment_export(&segment, descriptor, error);
        *descriptor = tutti_keep_from_children(*descriptor);
    }
    tutti_segment_release(&segment);
    TUTTI_TRY(status);
    bool is_as_seen = message->handle.offset == 0 &&
                      message->handle.allocation_bytes >= memory->bytes &&
                      (message->handle.kind == TUTTI_SHARED_IPC) == (memory->context != NULL);
    return is_as_seen ? TUTTI_OK
                      : TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "it is no longer what was allocated");
}

/* The peers count as holders from the start, so that a free meanwhile is taken over. */
static void send_map(struct tutti_cache *cache, struct tutti_export *entry, uint64_t peers)
{
    struct tutti_cache_message message;
    struct tutti_error error;
    uint64_t buffer_id = 0;
    int descriptor = -1;
    entry->holders |= peers;
    entry->is_being_described = true;
    pthread_mutex_unlock(&tutti_caches.lock);
    tutti_status status =
        describe(cache->device->ordinal, &entry->memory, &buffer_id, &message, &descriptor, &error);
    pthread_mutex_lock(&tutti_caches.lock);
    entry->is_being_described = false;
    pthread_cond_broadcast(&tutti_caches.changed);
    entry->buffer_id = entry->buffer_id != 0 ? entry->buffer_id : buffer_id;
    if (status != TUTTI_OK || entry->obstacle != 0) {
        entry->holders &= ~peers;
        entry->refused |= status != TUTTI_OK ? peers : 0;
        peers = 0;
    }
    if (status != TUTTI_OK && !entry->is_freed) {
        tutti_log(TUTTI_LOG_INFO, "%zu bytes at %p stay staged: %s", entry->memory.bytes,
                  (void *)entry->memory.start, error.text);
    }
    for (uint64_t rest = peers; rest != 0; rest &= rest - 1) {
        uint32_t peer = (uint32_t)__builtin_ctzll(rest);
        int copy = descriptor >= 0 ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
        cache->peers[peer].unanswered++;
        tutti_peers_send(cache, peer, TUTTI_MAP, &message, tutti_keep_from_children(copy));
    }
    tutti_close(&descriptor);
    tutti_peers_flush(cache);
}

/* Memory that could be held up waits for `is_admitted`. An export that is added while this runs
 * comes after the next pass's UNMAP frames, which may be for the same addresses. */
static void send_maps(struct tutti_cache *cache)
{
    uint64_t have_room = peers_in_use(cache, true);
    struct tutti_export *entry;
    LIST_FOREACH(entry, &cache->exports, link) {
        uint64_t peers = entry->wanted & ~entry->holders & ~entry->refused & have_room;
        if (peers != 0 && entry->obstacle == 0 &&
            (entry->is_admitted || !tutti_can_hold_up(cache, entry, peers))) {
            send_map(cache, entry, peers);
            have_room = peers_in_use(cache, true);
        }
    }
}

/* If the context has been reset since, the address may be another allocation's. */
static void free_at_last(const struct tutti_export *entry)
{
    uint64_t buffer_id = 0;
    pthread_mutex_unlock(&tutti_caches.lock);
    ask_driver(entry->memory.start, &buffer_id, &(struct tutti_cache_message){0});
    if (buffer_id == entry->buffer_id || entry->buffer_id == 0) {
        tutti_cuda.cuMemFree(entry->memory.start);
    }
    pthread_mutex_lock(&tutti_caches.lock);
}

static void remove_finished(struct tutti_cache *cache)
{
    bool has_tried = false;
    bool is_paused = false;
    for (struct tutti_export *entry = LIST_FIRST(&cache->exports), *next; entry != NULL;
         entry = next) {
        next = LIST_NEXT(entry, link);
        if (entry->holders != 0 || (entry->is_freed ? !entry->is_unused : entry->wanted != 0)) {
            continue;
        }
        if (entry->must_free && !has_tried) {
            has_tried = true;
            is_paused = tutti_cache_pause(cache);
        }
        if (entry->must_free && is_paused) {
            free_at_last(entry);
        }
        if (!entry->must_free || is_paused) {
            remove_export(cache, entry);
        }
    }
    if (is_paused) {
        tutti_cache_resume(cache);
    }
}

void tutti_exports_advance(struct tutti_cache *cache)
{
    uint64_t ended = cache->drains_ended;
    uint64_t wanted = send_unmaps(cache);
    send_maps(cache);
    tutti_cache_drain(cache, wanted);
    if (cache->drains_ended != ended) {
        tutti_cache_return_within(cache, 0);
    }
    remove_finished(cache);
}

void tutti_exports_drop(struct tutti_cache *cache)
{
    for (struct tutti_export *entry = LIST_FIRST(&cache->exports), *next; entry != NULL;
         entry = next) {
        next = LIST_NEXT(entry, link);
        remove_export(cache, entry);
    }
}
