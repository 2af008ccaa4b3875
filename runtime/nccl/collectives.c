/* NCCL's collectives, sends, receives, operators and groups. */
#include "runtime/nccl/abi.h"

NCCL_API(ncclGroupStart, void)
{
    return tutti_group_begin();
}

NCCL_API(ncclGroupEnd, void)
{
    return tutti_group_end();
}

NCCL_API(ncclGroupSimulateEnd, struct nccl_simulation *theirs)
{
    struct nccl_simulation read = {.microseconds = 0};
    double microseconds = 0;
    tutti_status read_status = nccl_read_struct("simInfo", (struct nccl_header *)theirs,
                                                NCCL_SIMULATION_MAGIC, &read, sizeof read);
    tutti_status status = tutti_group_estimate(&microseconds);
    if (read_status == TUTTI_OK && read.header.size >= sizeof read) {
        theirs->microseconds = (float)microseconds;
    }
    return read_status != TUTTI_OK ? read_status : status;
}

NCCL_API(ncclRedOpCreatePreMulSum, tutti_op *op, const void *scalar, tutti_type type, int residence,
         tutti_comm *comm)
{
    enum {
        ON_DEVICE,
        ON_HOST
    };
    if (residence != ON_DEVICE && residence != ON_HOST) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT, "residence is %d, expected 0 or 1", residence);
    }
    return tutti_op_create_scaled_sum(comm, scalar, type, residence == ON_DEVICE, op);
}

NCCL_API(ncclRedOpDestroy, tutti_op op, tutti_comm *comm)
{
    return tutti_op_destroy(comm, op);
}

/* Opens a group for one call. A bad config fails that group, and the group's end reports it. NCCL
 * discards a collective of count 0 without waiting for the peers, so Tutti does too. */
static void begin_call(const struct nccl_call_config *theirs, size_t count)
{
    tutti_group_begin();
    if (theirs != NULL) {
        nccl_apply_call_config(theirs);
    }
    if (count == 0) {
        tutti_group_discard_next();
    }
}

/* Defines a collective and its Config form. Both take `parameters`, and pass on `arguments`. */
#define COLLECTIVE(name, function, parameters, arguments)                                        \
    NCCL_API(name##Config, const void *input, void *output, size_t count, UNWRAP parameters,     \
             tutti_comm *comm, tutti_stream stream, const struct nccl_call_config *config)       \
    {                                                                                            \
        begin_call(config, count);                                                               \
        return nccl_end_group_after(                                                             \
            function(comm, input, output, count, UNWRAP arguments, stream));                     \
    }                                                                                            \
    NCCL_API(name, const void *input, void *output, size_t count, UNWRAP parameters,             \
             tutti_comm *comm, tutti_stream stream)                                              \
    {                                                                                            \
        return count > 0 ? function(comm, input, output, count, UNWRAP arguments, stream)        \
                         : name##Config(input, output, 0, UNWRAP arguments, comm, stream, NULL); \
    }
#define UNWRAP(...) __VA_ARGS__

COLLECTIVE(ncclAllReduce, tutti_all_reduce, (tutti_type type, tutti_op op), (type, op))
COLLECTIVE(ncclReduce, tutti_reduce, (tutti_type type, tutti_op op, int root), (type, op, root))
COLLECTIVE(ncclBroadcast, tutti_broadcast, (tutti_type type, int root), (type, root))
COLLECTIVE(ncclAllGather, tutti_all_gather, (tutti_type type), (type))
COLLECTIVE(ncclGather, tutti_gather, (tutti_type type, int root), (type, root))
COLLECTIVE(ncclReduceScatter, tutti_reduce_scatter, (tutti_type type, tutti_op op), (type, op))
COLLECTIVE(ncclScatter, tutti_scatter, (tutti_type type, int root), (type, root))
COLLECTIVE(ncclAlltoAll, tutti_all_to_all, (tutti_type type), (type))

NCCL_API(ncclBcast, void *buffer, size_t count, tutti_type type, int root, tutti_comm *comm,
         tutti_stream stream)
{
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

NCCL_API(ncclSend, const void *input, size_t count, tutti_type type, int peer, tutti_comm *comm,
         tutti_stream stream)
{
    return tutti_send(comm, input, count, type, peer, stream);
}

NCCL_API(ncclRecv, void *output, size_t count, tutti_type type, int peer, tutti_comm *comm,
         tutti_stream stream)
{
    return tutti_receive(comm, output, count, type, peer, stream);
}
