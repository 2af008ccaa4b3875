/* The API's operators that users make. */
#include "runtime/api/call.h"

static tutti_status create(tutti_comm *comm, const void *scalar, tutti_type type, bool on_device,
                           tutti_op *op, struct tutti_error *error)
{
    struct tutti_scaled_sum sum = {.in_use = true, .is_address = on_device, .type = type};
    struct tutti_buffer buffer = {(char *)scalar, tutti_type_bytes(type), 0};
    TUTTI_TRY(tutti_check_type(type, error));
    TUTTI_TRY(tutti_check_given("op", op, error));
    TUTTI_TRY(tutti_check_given("scalar", scalar, error));
    if (on_device) {
        TUTTI_TRY(tutti_resolve_buffer(comm->domain.device, "scalar", &buffer, NULL, error));
        sum.scalar = (uintptr_t)scalar;
    } else {
        memcpy(&sum.scalar, scalar, buffer.bytes);
    }
    return tutti_ops_add(&comm->launcher.ops, sum, op, error);
}

tutti_status tutti_op_create_scaled_sum(tutti_comm *comm, const void *scalar, tutti_type type,
                                        int on_device, tutti_op *op)
{
    struct tutti_error error;
    return tutti_report(
        TUTTI_ENTERED(comm, &error, create(comm, scalar, type, on_device != 0, op, &error)),
        &error);
}

tutti_status tutti_op_destroy(tutti_comm *comm, tutti_op op)
{
    struct tutti_error error;
    if (op >= 0 && op < TUTTI_BUILT_IN_OPS) {
        return tutti_refuse(TUTTI_ERROR_ARGUMENT, "op is %d, expected one that is not built in",
                            op);
    }
    return tutti_report(TUTTI_HELD(comm, &error, tutti_ops_remove(&comm->launcher.ops, op, &error)),
                        &error);
}
