/* Stands in for a real NCCL that a program loads by its path. Like the real one it has NCCL's
 * SONAME and handles of its own, and it calls some of its own exported functions. */
#include <stddef.h>

int ncclGetUniqueId(void *id);
int ncclCommGetAsyncError(void *comm, int *status);
int ncclLLA2ACalcSlots(void);
int ncclCommInitRank(void **comm);
int ncclCommInitAll(void **comm);
int ncclCommCount(void *comm, int *count);
int ncclDevCommCreate(void *comm);

static char communicator[4096];

int ncclGetUniqueId(void *id)
{
    return id == NULL;
}

int ncclCommGetAsyncError(void *comm, int *status)
{
    *status = 0;
    return comm != communicator;
}

int ncclLLA2ACalcSlots(void)
{
    return 1;
}

int ncclCommInitRank(void **comm)
{
    *comm = communicator;
    return 0;
}

int ncclCommInitAll(void **comm)
{
    char id[128];
    *comm = communicator;
    return ncclGetUniqueId(id);
}

int ncclCommCount(void *comm, int *count)
{
    int status;
    *count = 1;
    return ncclCommGetAsyncError(comm, &status);
}

int ncclDevCommCreate(void *comm)
{
    return comm != communicator || ncclLLA2ACalcSlots() != 1;
}
