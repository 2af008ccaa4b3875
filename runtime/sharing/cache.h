/*
 * The inside of the sharing: what one CUDA context has exported to its peers, and imported from
 * them. Its thread makes all the driver calls for that, so that no call of the program waits.
 *
 * The owner of an allocation decides everything. It sends MAP, and offers the memory to a peer once
 * that has answered MAPPED. It sends UNMAP only when no kernel that has offered the memory can be
 * running, and the peer answers UNMAPPED. A peer lets go by itself only after the owner has died.
 *
 * One lock guards all caches. Every function here needs it, and those that say so give it up for a
 * while. Only a cache's own thread frees exports and imports, so its pointers survive that.
 */
#pragma once

#include "ipc/memory/handle.h"
#include "ipc/sockets/frame.h"
#include "runtime/hooks/hooks.h"
#include "runtime/sharing/member.h"

enum {
    TUTTI_PEER_LIMIT = 64, /* contexts that one cache talks to; a mask has a bit for each */
    /* An expandable segment has one export for each 20 MiB, so this covers 320 GiB. */
    TUTTI_EXPORT_LIMIT = 16384,
    TUTTI_OFFER_LIMIT = 8192,
};

/* The types of the frames between two caches. */
enum tutti_cache_topic {
    TUTTI_MAP,
    TUTTI_MAPPED,
    TUTTI_REFUSED,
    TUTTI_UNMAP,
    TUTTI_UNMAPPED,
};

struct tutti_cache_message {
    uint64_t serial;  /* of the allocation, in its owner's process */
    uint64_t address; /* of its start, in the sender's process */
    /* The rest is for MAP. The range is the reservation around memory from cuMemMap. */
    uint64_t range_start;
    uint64_t range_bytes;
    struct tutti_handle handle;
};

struct tutti_cache_peer {
    uint64_t name;       /* of its cache; 0 if this entry is free */
    int inbox;           /* -1 once the peer has gone */
    uint32_t users;      /* the ranks that it has in this context's communicators */
    uint32_t unanswered; /* MAP frames */
    STAILQ_HEAD(, tutti_outgoing) outgoing;
    void *imports; /* a tree for tsearch(3), by serial */
    LIST_HEAD(, tutti_mirror) mirrors;
};

/* An allocation of this context that a call has used. The masks have a bit for each peer. */
struct tutti_export {
    struct tutti_seen memory;
    uint64_t buffer_id; /* the driver's; 0 until the first MAP */
    uint64_t wanted;
    uint64_t holders; /* from MAP until REFUSED or UNMAPPED */
    uint64_t mapped;  /* from MAPPED until UNMAP */
    uint64_t closing; /* from UNMAP until UNMAPPED */
    uint64_t refused;
    uint64_t distances[TUTTI_PEER_LIMIT]; /* from the address here to that in the peer */

    bool is_admitted;            /* by the budget, if it needs to be */
    enum tutti_outcome obstacle; /* why it is withdrawn; 0 if it is not */
    bool is_unused;          /* since it was withdrawn, all kernels that offered it have ended */
    uint64_t drain;          /* or else the drain that will show that; 0 if none will */
    bool is_being_described; /* the thread is making driver calls on the memory */
    bool is_freed;
    bool is_awaited; /* it counts among the frees that are held up */
    bool must_free;  /* the cache has taken the program's cuMemFree over */
    LIST_ENTRY(tutti_export) link;
};

struct tutti_cache {
    struct tutti_device *device;
    uint64_t name;
    uint32_t users; /* communicators */
    int inbox[2];   /* all peers write to the second end */
    int wakeup;
    struct tutti_reader reader;
    struct tutti_cache_peer peers[TUTTI_PEER_LIMIT];
    uint64_t other_processes; /* a bit for each peer that is in one */

    void *exports_by_serial; /* a tree for tsearch(3) */
    LIST_HEAD(, tutti_export) exports;
    size_t export_count;
    uint64_t drains_begun;
    uint64_t drains_ended;
    bool memory_has_changed; /* since the thread last asked how much is free */
    double memory_checked_at;
    size_t free_bytes;

    void *offers_by_range; /* a tree for tsearch(3) */
    LIST_HEAD(, tutti_offer) offers;
    size_t offer_count;
    size_t current_offers; /* those that are not retired */

    LIST_HEAD(, tutti_cached_import) closing;
    size_t mirrored_bytes;

    double next_pass; /* seconds after which the thread has work even if nothing wakes it */
    LIST_ENTRY(tutti_cache) link;
};

/* What all caches of the process share. */
extern struct tutti_caches {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* is signalled after each pass of a cache's thread */
    const struct tutti_hooks *hooks;
    LIST_HEAD(, tutti_cache) all;
    LIST_HEAD(, tutti_sharing) communicators;
    size_t threads;
    size_t held_frees; /* memory that the program has freed, and that peers still have */
    uint64_t releases; /* how many of those have been let go so far */
    double latest_free;
    bool is_exiting;
} tutti_caches;

/* Set while a thread makes the cache's own driver calls, which pass through the hooks too. */
extern _Thread_local bool tutti_is_in_cache;

#define TUTTI_POLL_SECONDS 0.002 /* between two looks at kernels that the thread waits for */
#define TUTTI_IDLE_SECONDS 1.0   /* between two looks at what seldom changes */

static inline void tutti_cache_return_within(struct tutti_cache *cache, double seconds)
{
    cache->next_pass = seconds < cache->next_pass ? seconds : cache->next_pass;
}

void tutti_cache_wake(const struct tutti_cache *cache);

/* Whether the context's queues know of their graphs' replays, which a pause and a drain rely on. */
bool tutti_cache_sees_all_kernels(const struct tutti_cache *cache);

/* ---- The rest are for the cache's thread, and may give up the lock ---- */

/* tutti_queue_is_done_with, for the communicator's queue. */
bool tutti_cache_is_done_with(struct tutti_sharing *sharing, struct tutti_usage *usage);

/* Keeps the context's communicators and graphs from launching, if none of them has a kernel in
 * flight. cuIpcCloseMemHandle and cuMemFree wait for running kernels and hold up launches
 * meanwhile, which would deadlock with a kernel that waits for a peer. Returns false if one has. */
bool tutti_cache_pause(struct tutti_cache *cache);
void tutti_cache_resume(struct tutti_cache *cache);

/* Advances the drain that is under way, and begins one if `wanted` is still to begin. A drain ends
 * when all that the context's communicators had launched at its beginning has ended. */
void tutti_cache_drain(struct tutti_cache *cache, uint64_t wanted);

/* Whether a communicator that the peer has left, or failed in, still has a kernel in flight. */
bool tutti_cache_runs_without(const struct tutti_cache *cache, uint32_t peer);
