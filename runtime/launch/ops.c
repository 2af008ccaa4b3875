/* An array of operators, with a list of its free slots. */
#include "runtime/launch/ops.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"

enum {
    SUM_LIMIT = 1 << 20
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

tutti_status tutti_ops_resolve(struct tutti_ops *ops, struct tutti_request *request,
                               struct tutti_error *error)
{
    if (request->op >= 0 && request->op < TUTTI_BUILT_IN_OPS) {
        return TUTTI_OK;
    }
    TUTTI_GUARD(&ops->lock);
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

void tutti_ops_release(struct tutti_ops *ops)
{
    free(ops->sums);
}

tutti_status tutti_ops_add(struct tutti_ops *ops, struct tutti_scaled_sum sum, tutti_op *op,
                           struct tutti_error *error)
{
    TUTTI_GUARD(&ops->lock);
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

tutti_status tutti_ops_remove(struct tutti_ops *ops, tutti_op op, struct tutti_error *error)
{
    TUTTI_GUARD(&ops->lock);
    struct tutti_scaled_sum *sum;
    TUTTI_TRY(find(ops, op, &sum, error));
    sum->in_use = false;
    sum->next_free = ops->first_free;
    ops->first_free = op - TUTTI_BUILT_IN_OPS + 1;
    return TUTTI_OK;
}
