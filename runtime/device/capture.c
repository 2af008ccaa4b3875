/* Orders a communicator's kernels inside graphs, and keeps their memory while a graph lives. */
#include "runtime/device/capture.h"

#include <search.h>
#include <stdlib.h>

#include "base/system.h"

static int compare_ids(const void *a, const void *b)
{
    return TUTTI_COMPARE(((const struct tutti_capture *)a)->id,
                         ((const struct tutti_capture *)b)->id);
}

/* CUDA calls this on a thread of its own, where no driver call is allowed. Once the capture is on
 * the list, the queue may be freed. */
static void on_graph_destroyed(void *argument)
{
    struct tutti_capture *capture = argument;
    struct tutti_captures *captures = capture->owner;
    captures->alive--;
    capture->next = captures->destroyed;
    while (!atomic_compare_exchange_weak(&captures->destroyed, &capture->next, capture)) {
    }
}

static void forget(struct tutti_captures *captures, struct tutti_capture *capture)
{
    while (capture->items != NULL) {
        struct tutti_pool_block *block = capture->items;
        capture->items = block->next;
        tutti_pool_give(&captures->device->pinned, block);
    }
    for (size_t index = 0; index < capture->uses.count; index++) {
        ((struct tutti_usage *)capture->uses.at[index])->graphs--;
    }
    tutti_words_release(&capture->uses);
    tdelete(capture, &captures->by_id, compare_ids);
    free(capture);
}

void tutti_captures_collect(struct tutti_captures *captures)
{
    struct tutti_capture *capture = atomic_exchange(&captures->destroyed, NULL);
    while (capture != NULL) {
        struct tutti_capture *next = capture->next;
        forget(captures, capture);
        capture = next;
    }
}

static tutti_status adopt_graph(struct tutti_captures *captures, cuuint64_t id, CUgraph graph,
                                struct tutti_capture **adopted, struct tutti_error *error)
{
    struct tutti_capture *capture = malloc(sizeof *capture);
    CUuserObject object;
    if (capture == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *capture = (struct tutti_capture){.id = id, .owner = captures};
    if (tsearch(capture, &captures->by_id, compare_ids) == NULL) {
        free(capture);
        return TUTTI_FAIL_MEMORY(error);
    }
    if (TUTTI_CUDA(error, cuUserObjectCreate, &object, capture, on_graph_destroyed, 1,
                   CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) != TUTTI_OK) {
        forget(captures, capture);
        return TUTTI_ERROR_CUDA;
    }
    captures->alive++;
    if (TUTTI_CUDA(error, cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE) !=
        TUTTI_OK) {
        tutti_cuda.cuUserObjectRelease(object, 1);
        return TUTTI_ERROR_CUDA;
    }
    capture->graph = graph;
    *adopted = capture;
    return TUTTI_OK;
}

static tutti_status find_or_adopt(struct tutti_captures *captures, cuuint64_t id, CUgraph graph,
                                  struct tutti_capture **capture, struct tutti_error *error)
{
    tutti_captures_collect(captures);
    struct tutti_capture **found =
        tfind(&(struct tutti_capture){.id = id}, &captures->by_id, compare_ids);
    if (found == NULL) {
        return adopt_graph(captures, id, graph, capture, error);
    }
    *capture = *found;
    return (*found)->graph != NULL
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_CUDA, "an earlier call in this capture has failed");
}

static tutti_status keep_uses(struct tutti_capture *capture, const struct tutti_words *uses,
                              struct tutti_error *error)
{
    for (size_t index = 0; index < uses->count; index++) {
        struct tutti_usage *usage = (struct tutti_usage *)uses->at[index];
        if (usage->latest_graph == capture->id + 1) {
            continue;
        }
        tutti_words_add(&capture->uses, &uses->at[index], sizeof *uses->at);
        if (capture->uses.lacks_memory) {
            return TUTTI_FAIL_MEMORY(error);
        }
        usage->latest_graph = capture->id + 1;
        usage->graphs++;
    }
    return uses->lacks_memory ? TUTTI_FAIL_MEMORY(error) : TUTTI_OK;
}

tutti_status tutti_capture_begin(struct tutti_captures *captures, CUstream stream, cuuint64_t id,
                                 CUgraph graph, const struct tutti_words *uses,
                                 struct tutti_capture **capture, struct tutti_error *error)
{
    struct tutti_capture *found;
    TUTTI_TRY(find_or_adopt(captures, id, graph, &found, error));
    TUTTI_TRY(keep_uses(found, uses, error));
    /* CU_STREAM_PER_THREAD names another stream on each thread. */
    bool is_same_stream = found->latest_stream == stream && stream != CU_STREAM_PER_THREAD;
    if (found->latest == NULL && captures->order != NULL) {
        captures->has_ordered = true;
        TUTTI_TRY_CUDA(error, cuStreamWaitEvent, stream, captures->order, CU_EVENT_WAIT_EXTERNAL);
    } else if (found->latest != NULL && !is_same_stream) {
        TUTTI_TRY_CUDA(error, cuStreamUpdateCaptureDependencies, stream, &found->latest, NULL, 1,
                       CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    }
    found->latest_stream = stream;
    *capture = found;
    return TUTTI_OK;
}

/* The graph gets one record node, which moves along behind the last kernel. A node after every
 * kernel would cost each of them microseconds. */
tutti_status tutti_capture_end(struct tutti_capture *capture, CUstream stream,
                               struct tutti_error *error)
{
    CUstreamCaptureStatus status;
    const CUgraphNode *nodes;
    const CUgraphEdgeData *edges;
    size_t count;
    TUTTI_TRY_CUDA(error, cuStreamGetCaptureInfo, stream, &status, NULL, NULL, &nodes, &edges,
                   &count);
    if (count != 1) {
        return TUTTI_FAIL(error, TUTTI_ERROR_INTERNAL, "a captured launch left %zu nodes", count);
    }
    CUgraphNode previous = capture->latest;
    capture->latest = nodes[0];
    if (capture->owner->order == NULL) {
        return TUTTI_OK;
    }
    if (capture->tail == NULL) {
        return TUTTI_CUDA(error, cuGraphAddEventRecordNode, &capture->tail, capture->graph,
                          &capture->latest, 1, capture->owner->order);
    }
    /* A graph that allocates memory cannot lose an edge. The old one is then merely redundant. */
    CUresult removed =
        tutti_cuda.cuGraphRemoveDependencies(capture->graph, &previous, &capture->tail, NULL, 1);
    if (removed != CUDA_ERROR_NOT_SUPPORTED) {
        TUTTI_TRY(tutti_cuda_check(error, removed, "cuGraphRemoveDependencies"));
    }
    return TUTTI_CUDA(error, cuGraphAddDependencies, capture->graph, &capture->latest,
                      &capture->tail, NULL, 1);
}
