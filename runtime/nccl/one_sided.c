/* NCCL's put, signal and wait. */
#include "runtime/nccl/windows.h"

enum {
    CONTEXTS = 8,
    CONTEXT_SIGNALS = TUTTI_SIGNALS / CONTEXTS,
    KERNEL_PUT_LIMIT = 1 << 14 /* a put of more elements is left to a copy engine */
};

/* NCCL's ncclWaitSignalDesc_t. */
struct wait {
    int count;
    int peer;
    int index;
    int context;
};

/* Maps NCCL's context and signal index onto one of Tutti's signal numbers. */
static tutti_status number_signal(int index, int context, unsigned flags, int *signal)
{
    if (index < 0 || index >= CONTEXT_SIGNALS || context < 0 || context >= CONTEXTS || flags != 0) {
        return nccl_reject(
            TUTTI_ERROR_ARGUMENT,
            "sigIdx is %d, ctx is %d and flags is %u, expected 0 to %d, 0 to %d and 0", index,
            context, flags, CONTEXT_SIGNALS - 1, CONTEXTS - 1);
    }
    *signal = context * CONTEXT_SIGNALS + index;
    return TUTTI_OK;
}

NCCL_API(ncclSignal, int peer, int index, int context, unsigned flags, tutti_comm *comm,
         tutti_stream stream)
{
    int signal = 0;
    tutti_status status = number_signal(index, context, flags, &signal);
    return status == TUTTI_OK ? tutti_signal(comm, peer, signal, stream) : status;
}

NCCL_API(ncclPutSignal, const void *input, size_t count, tutti_type type, int peer,
         const void *handle, size_t offset, int index, int context, unsigned flags,
         tutti_comm *comm, tutti_stream stream)
{
    tutti_mover mover = count > KERNEL_PUT_LIMIT ? TUTTI_BY_COPY_ENGINE : TUTTI_BY_KERNEL;
    struct nccl_window window;
    NCCL_TRY(nccl_find_window(comm, handle, &window));
    tutti_group_begin();
    tutti_status status =
        tutti_put(comm, input, count, type, peer, window.window, offset, mover, stream);
    return nccl_end_group_after(
        status == TUTTI_OK ? ncclSignal(peer, index, context, flags, comm, stream) : status);
}

NCCL_API(ncclWaitSignal, int count, const struct wait *waits, tutti_comm *comm, tutti_stream stream)
{
    tutti_status status = TUTTI_OK;
    if (count < 0 || (count > 0 && waits == NULL)) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT,
                           "nDesc is %d and signalDescs is %p, expected a list", count,
                           (const void *)waits);
    }
    tutti_group_begin();
    for (int at = 0, signal = 0; at < count && status == TUTTI_OK; at++) {
        status = number_signal(waits[at].index, waits[at].context, 0, &signal);
        if (status == TUTTI_OK) {
            status = tutti_wait_signal(comm, waits[at].peer, signal, waits[at].count, stream);
        }
    }
    return nccl_end_group_after(status);
}
