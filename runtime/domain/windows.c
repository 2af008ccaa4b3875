#include "runtime/domain/windows.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "base/system.h"
#include "kernels/abi/route.h"

static int compare_handles(const void *a, const void *b)
{
    return TUTTI_COMPARE((uintptr_t)a, (uintptr_t)b);
}

tutti_status tutti_windows_add(struct tutti_windows *windows, struct tutti_window *window,
                               struct tutti_error *error)
{
    pthread_mutex_lock(&windows->lock);
    bool added =
        tsearch(window, &windows->handles, compare_handles) != NULL &&
        (window->number == 0 || tutti_window_index_add(&windows->index, window, window->buffer));
    if (!added) {
        tdelete(window, &windows->handles, compare_handles);
    }
    pthread_mutex_unlock(&windows->lock);
    return added ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

/* `other` stands in for a buffer that this rank does not hold. Returns whether there is a window.
 */
static bool find_ref(const struct tutti_windows *windows, struct tutti_buffer buffer,
                     struct tutti_buffer other, struct tutti_window_ref *found, bool *multicast)
{
    struct tutti_window *window = tutti_window_index_find(&windows->index, buffer);
    if (window == NULL && buffer.bytes == 0) {
        buffer = other;
        window = tutti_window_index_find(&windows->index, buffer);
    }
    if (window == NULL) {
        return false;
    }
    tutti_queue_note_use(window->queue, &window->usage);
    *found = (struct tutti_window_ref){(const uint64_t *)window->bases->memory, window->number,
                                       (uint64_t)(buffer.start - window->buffer.start)};
    *multicast &= window->multicast.address != NULL &&
                  ((uintptr_t)window->multicast.address + found->offset) % TUTTI_VECTOR_BYTES == 0;
    return true;
}

/* Gives a work its views, or takes its offer to go direct back. */
static void add_refs(struct tutti_windows *windows, const struct tutti_request *request,
                     struct tutti_work *work)
{
    bool two_hops = tutti_route_has_two_hops(&work->route);
    bool reduces = work->op != TUTTI_NO_OP;
    bool multicast = work->direct_multicast;
    struct tutti_window_ref input = {0};
    struct tutti_window_ref output = {0};
    /* An all-to-all in place would overwrite what a peer has yet to send. */
    bool direct = request->kind != TUTTI_ALL_TO_ALL || work->input != work->output;
    pthread_mutex_lock(&windows->lock);
    if (direct && (two_hops || reduces)) {
        direct = find_ref(windows, request->input, request->output, &input, &multicast);
    }
    if (direct && (two_hops || !reduces)) {
        direct = find_ref(windows, request->output, request->input, &output, &multicast);
    }
    pthread_mutex_unlock(&windows->lock);
    /* A broadcast that was planned for the switch would send every copy over the root's link. */
    if (request->kind == TUTTI_BROADCAST && work->staged_multicast && !multicast) {
        direct = false;
    }
    work->offers_direct = direct;
    work->direct_multicast = direct && multicast;
    if (direct) {
        work->input_ref = input;
        work->output_ref = output;
    }
}

struct tutti_work tutti_windows_plan(struct tutti_windows *windows,
                                     const struct tutti_planner *planner,
                                     const struct tutti_request *request)
{
    struct tutti_work work = tutti_plan(planner, request);
    if (work.offers_direct) {
        add_refs(windows, request, &work);
    }
    return work;
}

void tutti_window_unshare(struct tutti_window *window)
{
    tutti_multicast_release(&window->multicast);
    for (int rank = 0; rank < TUTTI_NODE_RANKS; rank++) {
        tutti_import_close(&window->peers[rank]);
    }
    tutti_pool_give(&window->queue->device->local, window->bases);
    window->bases = NULL;
    window->number = 0;
}

static void destroy(void *handle)
{
    struct tutti_window *window = handle;
    struct tutti_context_scope scope = tutti_device_enter_relaxed(window->queue->device);
    tutti_window_unshare(window);
    tutti_device_leave(scope);
    free(window);
}

static enum tutti_deferred_state retire(struct tutti_deferred *deferred)
{
    struct tutti_window *window = (struct tutti_window *)deferred;
    struct tutti_windows *windows = window->windows;
    if (window->number != 0 && !tutti_queue_is_done_with(window->queue, &window->usage)) {
        return TUTTI_DEFERRED_AWAITS_USER;
    }
    destroy(window);
    windows->retiring--;
    return TUTTI_DEFERRED_DONE;
}

/* Under the lock. */
static tutti_status check_registered(struct tutti_windows *windows,
                                     const struct tutti_window *window, struct tutti_error *error)
{
    if (tfind(window, &windows->handles, compare_handles) != NULL) {
        return TUTTI_OK;
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                      "window is %p, expected one that is registered with this communicator",
                      (const void *)window);
}

tutti_status tutti_windows_find(struct tutti_windows *windows, const struct tutti_window *window,
                                void **memory, struct tutti_error *error)
{
    pthread_mutex_lock(&windows->lock);
    tutti_status status = check_registered(windows, window, error);
    if (status == TUTTI_OK) {
        *memory = window->buffer.start;
    }
    pthread_mutex_unlock(&windows->lock);
    return status;
}

tutti_status tutti_windows_retire(struct tutti_windows *windows, struct tutti_window *window,
                                  struct tutti_error *error)
{
    pthread_mutex_lock(&windows->lock);
    tutti_status status = check_registered(windows, window, error);
    if (status == TUTTI_OK) {
        tdelete(window, &windows->handles, compare_handles);
        tutti_window_index_remove(&windows->index, window, window->buffer);
    }
    pthread_mutex_unlock(&windows->lock);
    TUTTI_TRY(status);
    windows->retiring++;
    window->windows = windows;
    window->retirement.attempt = retire;
    tutti_reaper_add(&window->retirement);
    return TUTTI_OK;
}

static tutti_status aim(const struct tutti_request *put, bool is_own, char **target,
                        struct tutti_error *error)
{
    const struct tutti_window *window = put->window;
    const struct tutti_import *peer = &window->peers[put->peer];
    uint64_t bytes = is_own ? window->buffer.bytes : peer->bytes;
    if (window->number == 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "window is %p, which is staged, expected one that peers can write to; "
                          "NCCL_DEBUG=INFO gives the reason",
                          (const void *)window);
    }
    if (put->offset > bytes || put->input.bytes > bytes - put->offset) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "offset is %" PRIu64 " and the size %" PRIu64
                          " bytes, expected both within the %" PRIu64 " bytes of rank %d's window",
                          put->offset, put->input.bytes, bytes, put->peer);
    }
    *target = (is_own ? window->buffer.start : peer->address) + put->offset;
    return TUTTI_OK;
}

tutti_status tutti_windows_aim(struct tutti_windows *windows, const struct tutti_request *put,
                               bool is_own, char **target, struct tutti_error *error)
{
    pthread_mutex_lock(&windows->lock);
    tutti_status status = check_registered(windows, put->window, error);
    if (status == TUTTI_OK) {
        status = aim(put, is_own, target, error);
    }
    pthread_mutex_unlock(&windows->lock);
    return status;
}

bool tutti_windows_close(struct tutti_windows *windows)
{
    tdestroy(windows->handles, destroy);
    windows->handles = NULL;
    tutti_window_index_release(&windows->index);
    return windows->retiring == 0;
}
