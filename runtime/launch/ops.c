#include "runtime/launch/ops.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/comm/comm.h"
#include "runtime/launch/arguments.h"

enum {
    SUM_LIMIT = 1 << 20
};

struct tutti_scaled_sum {
    bool in_use;
    bool is_address;
    tutti_type type;
    uint64_t scalar;
    int next_free; /* like `first_free` */
};

static tutti_status find(struct tutti_ops *ops, tutti_op op, struct tutti_scaled_sum **sum,
                         struct tutti_error *error)
{
    if (op < TUTTI_BUILT_IN_OPS || op - TUTTI_BUILT_IN_OPS >= ops->capacity ||
        !ops->sums[op - TUTTI_BUILT_IN_OPS].in_use) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "op is %d, expected 0 to %d or a live operator of this communicator", op,
                          TUTTI_BUILT_IN_OPS - 1);
    }
    *sum = &ops->sums[op - TUTTI_BUILT_IN_OPS];
    return TUTTI_OK;
}

static tutti_status resolve(struct tutti_ops *ops, struct tutti_request *request,
                            struct tutti_error *error)
{
    struct tutti_scaled_sum *sum;
    TUTTI_TRY(find(ops, request->op, &sum, error));
    if (sum->type != request->type) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "datatype is %s, expected %s, for which op %d was made",
                          tutti_type_name(request->type), tutti_type_name(sum->type), request->op);
    }
    request->op = TUTTI_SCALED_SUM;
    request->scalar = sum->scalar;
    request->scalar_is_address = sum->is_address;
    return TUTTI_OK;
}

tutti_status tutti_ops_resolve(struct tutti_ops *ops, struct tutti_request *request,
                               struct tutti_error *error)
{
    if (request->op >= 0 && request->op < TUTTI_BUILT_IN_OPS) {
        return TUTTI_OK;
    }
    pthread_mutex_lock(&ops->lock);
    tutti_status status = resolve(ops, request, error);
    pthread_mutex_unlock(&ops->lock);
    return status;
}

void tutti_ops_release(struct tutti_ops *ops)
{
    free(ops->sums);
}

static tutti_status add(struct tutti_ops *ops, struct tutti_scaled_sum sum, tutti_op *op,
                        struct tutti_error *error)
{
    int index = ops->first_free > 0 ? ops->first_free - 1 : ops->count;
    if (index == SUM_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "the communicator has %d operators, which is the limit", SUM_LIMIT);
    }
    if (index == ops->capacity) {
        int capacity = index > 0 ? 2 * index : 8;
        struct tutti_scaled_sum *sums = realloc(ops->sums, capacity * sizeof sum);
        if (sums == NULL) {
            return TUTTI_FAIL_MEMORY(error);
        }
        memset(sums + index, 0, (capacity - index) * sizeof sum);
        ops->sums = sums;
        ops->capacity = capacity;
    }
    ops->first_free = ops->sums[index].next_free;
    ops->count += index == ops->count;
    ops->sums[index] = sum;
    *op = TUTTI_BUILT_IN_OPS + index;
    return TUTTI_OK;
}

static tutti_status create(tutti_comm *comm, const void *scalar, tutti_type type, bool on_device,
                           tutti_op *op, struct tutti_error *error)
{
    struct tutti_scaled_sum sum = {true, on_device, type, on_device ? (uintptr_t)scalar : 0, 0};
    struct tutti_buffer buffer = {(char *)scalar, tutti_type_bytes(type), 0};
    TUTTI_TRY(tutti_check_type(type, error));
    TUTTI_TRY(tutti_check_given("op", op, error));
    TUTTI_TRY(tutti_check_given("scalar", scalar, error));
    if (on_device) {
        TUTTI_TRY(tutti_check_buffer(comm->device, "scalar", &buffer, NULL, error));
    } else {
        memcpy(&sum.scalar, scalar, buffer.bytes);
    }
    pthread_mutex_lock(&comm->ops.lock);
    tutti_status status = add(&comm->ops, sum, op, error);
    pthread_mutex_unlock(&comm->ops.lock);
    return status;
}

tutti_status tutti_op_create_scaled_sum(tutti_comm *comm, const void *scalar, tutti_type type,
                                        int on_device, tutti_op *op)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_comm_enter(comm, &error), &error));
    tutti_status status = create(comm, scalar, type, on_device != 0, op, &error);
    tutti_comm_release(comm);
    return tutti_report(status, &error);
}

tutti_status tutti_op_destroy(tutti_comm *comm, tutti_op op)
{
    struct tutti_error error;
    struct tutti_scaled_sum *sum;
    if (op >= 0 && op < TUTTI_BUILT_IN_OPS) {
        return tutti_refuse(TUTTI_ERROR_ARGUMENT, "op is %d, expected one that is not built in",
                            op);
    }
    TUTTI_TRY(tutti_report(tutti_comm_hold(comm, &error), &error));
    pthread_mutex_lock(&comm->ops.lock);
    tutti_status status = find(&comm->ops, op, &sum, &error);
    if (status == TUTTI_OK) {
        sum->in_use = false;
        sum->next_free = comm->ops.first_free;
        comm->ops.first_free = op - TUTTI_BUILT_IN_OPS + 1;
    }
    pthread_mutex_unlock(&comm->ops.lock);
    tutti_comm_release(comm);
    return tutti_report(status, &error);
}
