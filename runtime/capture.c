#include "runtime/capture.h"

#include <stdlib.h>

/* CUDA calls this on a thread of its own, where no driver call is allowed. */
static void note_destroyed(void *capture)
{
    ((struct tutti_capture *)capture)->destroyed = true;
}

void tutti_capture_sweep(struct tutti_queue *queue)
{
    for (struct tutti_capture **place = &queue->captures; *place != NULL;) {
        struct tutti_capture *capture = *place;
        if (!capture->destroyed) {
            place = &capture->next;
            continue;
        }
        while (capture->items != NULL) {
            struct tutti_lot *lot = capture->items;
            capture->items = lot->next;
            tutti_pool_give(&queue->device->pinned, lot);
        }
        *place = capture->next;
        free(capture);
    }
}

static tutti_status adopt_graph(struct tutti_queue *queue, cuuint64_t id, CUgraph graph,
                                struct tutti_error *error)
{
    struct tutti_capture *capture = calloc(1, sizeof *capture);
    CUuserObject object;
    if (capture == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    tutti_capture_sweep(queue);
    capture->next = queue->captures;
    queue->captures = capture;
    if (TUTTI_CUDA(error, cuUserObjectCreate, &object, capture, note_destroyed, 1,
                   CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) != TUTTI_OK) {
        capture->destroyed = true;
        return TUTTI_ERROR_CUDA;
    }
    if (TUTTI_CUDA(error, cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE) !=
        TUTTI_OK) {
        tutti_cuda.cuUserObjectRelease(object, 1);
        return TUTTI_ERROR_CUDA;
    }
    capture->id = id;
    capture->graph = graph;
    return TUTTI_OK;
}

tutti_status tutti_capture_begin(struct tutti_queue *queue, CUstream stream,
                                 unsigned long long stream_id, cuuint64_t id, CUgraph graph,
                                 struct tutti_capture **capture, struct tutti_error *error)
{
    struct tutti_capture *found = queue->captures;
    while (found != NULL && (found->graph == NULL || found->id != id)) {
        found = found->next;
    }
    if (found == NULL) {
        TUTTI_TRY(adopt_graph(queue, id, graph, error));
        found = queue->captures;
    }
    /* That handle names another stream on each thread. */
    bool is_same_stream = found->latest_stream == stream_id && stream != CU_STREAM_PER_THREAD;
    if (found->latest == NULL && queue->orders_graphs) {
        queue->has_captured = true;
        TUTTI_TRY_CUDA(error, cuStreamWaitEvent, stream, queue->latest, CU_EVENT_WAIT_EXTERNAL);
    } else if (found->latest != NULL && !is_same_stream) {
        TUTTI_TRY_CUDA(error, cuStreamUpdateCaptureDependencies, stream, &found->latest, NULL, 1,
                       CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    }
    found->latest_stream = stream_id;
    *capture = found;
    return TUTTI_OK;
}

/* The graph gets one record node, which moves along behind the last kernel. A node after every
 * kernel would cost each of them microseconds. */
tutti_status tutti_capture_end(const struct tutti_queue *queue, struct tutti_capture *capture,
                               CUstream stream, struct tutti_error *error)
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
    if (!queue->orders_graphs) {
        return TUTTI_OK;
    }
    if (capture->tail == NULL) {
        return TUTTI_CUDA(error, cuGraphAddEventRecordNode, &capture->tail, capture->graph,
                          &capture->latest, 1, queue->latest);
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
