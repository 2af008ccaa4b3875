/* NCCL's functions in Tutti's types, for tests that must run where there is no nccl.h. */
#pragma once

#include "tests/support/faults.h"

tutti_status ncclGroupStart(void);
tutti_status ncclGroupEnd(void);
tutti_status ncclCommInitAll(tutti_comm **comms, int count, const int *devices);
tutti_status ncclCommDestroy(tutti_comm *comm);
tutti_status ncclCommAbort(tutti_comm *comm);
tutti_status ncclCommGetUniqueId(tutti_comm *comm, tutti_id *id);
tutti_status ncclCommGrow(tutti_comm *comm, int ranks, const tutti_id *id, int rank,
                          tutti_comm **child, const void *config);
tutti_status ncclCommSuspend(tutti_comm *comm, int flags);
tutti_status ncclCommResume(tutti_comm *comm);
tutti_status ncclCommMemStats(tutti_comm *comm, int statistic, uint64_t *value);
tutti_status ncclCommWindowRegister(tutti_comm *comm, void *memory, size_t bytes, void **window,
                                    int flags);
tutti_status ncclCommWindowDeregister(tutti_comm *comm, void *window);
tutti_status ncclWinGetUserPtr(tutti_comm *comm, void *window, void **memory);
tutti_status ncclCommShrink(tutti_comm *comm, const int *excluded, int count, tutti_comm **child,
                            const void *config, int flags);
tutti_status ncclGetLsaDevicePointer(void *window, size_t offset, int peer, void **pointer);
tutti_status ncclGetPeerDevicePointer(void *window, size_t offset, int peer, void **pointer);
tutti_status ncclAllReduce(const void *input, void *output, size_t count, tutti_type type,
                           tutti_op op, tutti_comm *comm, tutti_stream stream);
tutti_status ncclAllGather(const void *input, void *output, size_t count, tutti_type type,
                           tutti_comm *comm, tutti_stream stream);
tutti_status ncclBcast(void *buffer, size_t count, tutti_type type, int root, tutti_comm *comm,
                       tutti_stream stream);
tutti_status ncclSend(const void *input, size_t count, tutti_type type, int peer, tutti_comm *comm,
                      tutti_stream stream);
tutti_status ncclRecv(void *output, size_t count, tutti_type type, int peer, tutti_comm *comm,
                      tutti_stream stream);
