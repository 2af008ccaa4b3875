/* NCCL's functions in Tutti's types, for tests that must run where there is no nccl.h. */
#pragma once

#include "tests/support/faults.h"

tutti_status ncclGroupStart(void);
tutti_status ncclGroupEnd(void);
tutti_status ncclCommInitAll(tutti_comm **comms, int count, const int *devices);
tutti_status ncclCommDestroy(tutti_comm *comm);
tutti_status ncclCommAbort(tutti_comm *comm);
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
