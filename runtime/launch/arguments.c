/* Checks that a call's buffers exist, can be reached, and do not overlap. */
#include "runtime/launch/arguments.h"

#include <inttypes.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime/device/allocation.h"

#define INPUT "input (sendbuff)"
#define OUTPUT "output (recvbuff)"

enum {
    MAPPED_PAGE_BYTES = 2 << 20 /* the least that cuMemMap maps */
};

/* What the driver knows of an address. All of it is zero if the driver knows nothing. */
struct pointer_info {
    unsigned memory_type;
    CUdeviceptr reachable_at;
    unsigned long long allocation;
    CUdeviceptr start;
    size_t bytes;
};

static tutti_status ask_driver(const char *address, struct pointer_info *info,
                               struct tutti_error *error)
{
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    };
    void *values[] = {&info->memory_type, &info->reachable_at, &info->allocation, &info->start,
                      &info->bytes};
    *info = (struct pointer_info){0};
    return TUTTI_CUDA(error, cuPointerGetAttributes, TUTTI_COUNT(attributes), attributes, values,
                      (CUdeviceptr)address);
}

static bool host_can_read(const char *address)
{
    char byte;
    struct iovec local = {&byte, 1};
    struct iovec remote = {(void *)address, 1};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == 1;
}

/* Memory that a graph allocates is not there until the graph runs. */
static bool may_come_later(tutti_stream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    tutti_cuda.cuStreamGetCaptureInfo(stream, &status, NULL, NULL, NULL, NULL, NULL);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

static tutti_status resolve_gpu_buffer(const struct tutti_device *device, const char *name,
                                       struct tutti_buffer *buffer, tutti_stream stream,
                                       struct tutti_error *error)
{
    const char *last = buffer->start + buffer->bytes - 1;
    struct pointer_info info;
    TUTTI_TRY(ask_driver(buffer->start, &info, error));
    buffer->allocation = info.allocation;
    if (info.memory_type == 0 || info.reachable_at == 0) {
        bool pageable = info.memory_type == 0 && host_can_read(buffer->start);
        if (pageable ? device->reaches_pageable : may_come_later(stream)) {
            return TUTTI_OK;
        }
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "%s is %p, which is %s; expected memory that GPU %d can reach", name,
                          (void *)buffer->start,
                          pageable                ? "pageable host memory"
                          : info.memory_type == 0 ? "not allocated"
                                                  : "another GPU's memory",
                          device->ordinal);
    }
    /* The range of memory from cuMemMap is its reservation, whose pages need not all be mapped. */
    bool leaves_page =
        (uintptr_t)last / MAPPED_PAGE_BYTES != (uintptr_t)buffer->start / MAPPED_PAGE_BYTES;
    if ((CUdeviceptr)last - info.start >= info.bytes || leaves_page) {
        TUTTI_TRY(ask_driver(last, &info, error));
    }
    if (info.memory_type == 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "%s is %p, and its allocation ends before the %" PRIu64 " bytes expected",
                          name, (void *)buffer->start, buffer->bytes);
    }
    return TUTTI_OK;
}

tutti_status tutti_resolve_buffer(const struct tutti_device *device, const char *name,
                                  struct tutti_buffer *buffer, tutti_stream stream,
                                  struct tutti_error *error)
{
    if (buffer->bytes == 0) {
        return TUTTI_OK;
    }
    if (buffer->start == NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is NULL, expected %" PRIu64 " bytes",
                          name, buffer->bytes);
    }
    if (!tutti_device_is_gpu(device)) {
        buffer->allocation = tutti_allocation_serial(buffer->start);
        return TUTTI_OK;
    }
    TUTTI_CONTEXT_GUARD(tutti_device_enter(device));
    return resolve_gpu_buffer(device, name, buffer, stream, error);
}

static tutti_status check_alignment(const char *name, struct tutti_buffer buffer, tutti_type type,
                                    struct tutti_error *error)
{
    if (buffer.bytes > 0 && (uintptr_t)buffer.start % tutti_type_bytes(type) != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is %p, expected a multiple of %u for %s",
                          name, (void *)buffer.start, tutti_type_bytes(type),
                          tutti_type_name(type));
    }
    return TUTTI_OK;
}

/* Buffers that overlap, other than in place, would give a result that depends on timing. */
static tutti_status check_overlap(const struct tutti_request *request, int rank,
                                  struct tutti_error *error)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    uintptr_t input = (uintptr_t)request->input.start;
    uintptr_t output = (uintptr_t)request->output.start;
    uint64_t own = rank * tutti_request_bytes(request);
    uintptr_t in_place =
        output + (shape->output_per_rank ? own : 0) - (shape->input_per_rank ? own : 0);
    if (request->input.bytes == 0 || request->output.bytes == 0 || input == in_place ||
        input + request->input.bytes <= output || output + request->output.bytes <= input) {
        return TUTTI_OK;
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                      INPUT " is %p, which overlaps " OUTPUT "; expected a separate buffer, or %p "
                            "for a call in place",
                      (void *)input, (void *)in_place);
}

static uint64_t bytes_held(const struct tutti_request *request, enum tutti_holders holders,
                           int pieces, int rank)
{
    bool held =
        holders == TUTTI_EVERY_RANK || (holders == TUTTI_ROOT_ONLY && rank == request->root);
    return held ? pieces * tutti_request_bytes(request) : 0;
}

tutti_status tutti_resolve_request(const struct tutti_device *device, int rank, int ranks,
                                   struct tutti_request *request, struct tutti_error *error)
{
    const struct tutti_shape *shape = &tutti_shapes[request->kind];
    int inputs = shape->input_per_rank ? ranks : 1;
    int outputs = shape->output_per_rank ? ranks : 1;
    TUTTI_TRY(tutti_check_type(request->type, error));
    TUTTI_TRY(tutti_check_range(tutti_is_collective(request->kind) ? "root" : "peer", request->root,
                                0, ranks - 1, error));
    uint64_t most = TUTTI_BYTES_LIMIT / ((uint64_t)tutti_type_bytes(request->type) *
                                         (inputs > outputs ? inputs : outputs));
    if (request->count > most) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "count is %" PRIu64 ", expected at most %" PRIu64, request->count, most);
    }
    request->input.bytes = bytes_held(request, shape->input, inputs, rank);
    request->output.bytes = bytes_held(request, shape->output, outputs, rank);
    TUTTI_TRY(tutti_resolve_buffer(device, INPUT, &request->input, request->stream, error));
    TUTTI_TRY(tutti_resolve_buffer(device, OUTPUT, &request->output, request->stream, error));
    if (shape->reduces) {
        TUTTI_TRY(check_alignment(INPUT, request->input, request->type, error));
        TUTTI_TRY(check_alignment(OUTPUT, request->output, request->type, error));
    }
    return check_overlap(request, rank, error);
}
