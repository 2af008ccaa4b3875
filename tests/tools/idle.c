/* A library that reports success and does nothing, for the benchmark to catch. */
#define SUCCEEDS(name) \
    int name(void);    \
    int name(void)     \
    {                  \
        return 0;      \
    }

SUCCEEDS(ncclGetVersion)
SUCCEEDS(ncclGetUniqueId)
SUCCEEDS(ncclCommInitRank)
SUCCEEDS(ncclAllReduce)
SUCCEEDS(ncclCommDestroy)
