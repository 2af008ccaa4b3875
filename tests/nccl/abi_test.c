/* libnccl.so.2 as a program sees it that was compiled against NVIDIA's own header. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/memory.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

/* The newer calls, which the toolkit's header may not have. */
static void *newer(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    CHECK(function != NULL);
    return function;
}

static ncclUniqueId share_id(const struct rank *rank)
{
    tutti_id shared = rank_share_id(rank);
    ncclUniqueId id;
    memcpy(&id, &shared, sizeof id);
    return id;
}

static void check_collectives(const struct rank *rank, ncclComm_t comm, int32_t *in, int32_t *out)
{
    cudaStream_t stream = rank->stream;
    int me = rank->number;
    ramp_write(rank, in, 8, 8 * me, 1);
    CHECK_OK(ncclAllReduce(in, out, 8, ncclInt32, ncclAvg, comm, stream));
    CHECK(ramp_matches(rank, out, 8, 4, 1));
    CHECK_OK(ncclReduce(in, out, 8, ncclInt32, ncclMin, 1, comm, stream));
    CHECK(ramp_matches(rank, out, 8, me == 1 ? 0 : 4, 1));
    CHECK_OK(ncclReduceScatter(in, out, 4, ncclInt32, ncclMax, comm, stream));
    CHECK(ramp_matches(rank, out, 4, 8 + 4 * me, 1));
    CHECK_OK(ncclAllGather(in, out, 4, ncclFloat64, comm, stream));
    CHECK(ramp_matches(rank, out, 16, 0, 1));
    CHECK_OK(ncclBroadcast(in, out, 16, ncclBfloat16, 1, comm, stream));
    CHECK(ramp_matches(rank, out, 8, 8, 1));
    CHECK_OK(ncclAlltoAll(in, out, 16, ncclFloat8e5m2, comm, stream));
    CHECK(ramp_matches(rank, out, 4, 4 * me, 1) && ramp_matches(rank, out + 4, 4, 8 + 4 * me, 1));
    CHECK_OK(ncclScatter(in, out, 4, ncclUint32, 1, comm, stream));
    CHECK(ramp_matches(rank, out, 4, 8 + 4 * me, 1));
    CHECK_OK(ncclGather(in, out, 8, ncclFloat32, 0, comm, stream));
    CHECK(me != 0 || ramp_matches(rank, out, 16, 0, 1));
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclSend(in, 8, ncclInt32, 1 - me, comm, stream));
    CHECK_OK(ncclRecv(out, 8, ncclInt32, 1 - me, comm, stream));
    CHECK_OK(ncclGroupEnd());
    CHECK(ramp_matches(rank, out, 8, 8 - 8 * me, 1));
    CHECK_OK(ncclBcast(in, 8, ncclInt32, 0, comm, stream));
    CHECK(ramp_matches(rank, in, 8, 0, 1));
}

static void check_operators(const struct rank *rank, ncclComm_t comm, int32_t *in, int32_t *out)
{
    int32_t scalar = 2 + rank->number;
    ncclRedOp_t op;
    ramp_write(rank, in + 8, 1, scalar, 0);
    for (int on_device = 0; on_device < 2; on_device++) {
        CHECK_OK(ncclRedOpCreatePreMulSum(&op, on_device ? in + 8 : &scalar, ncclInt32,
                                          on_device ? ncclScalarDevice : ncclScalarHostImmediate,
                                          comm));
        buffer_set(rank, out, 0, 32);
        CHECK_OK(ncclAllReduce(in, out, 8, ncclInt32, op, comm, rank->stream));
        CHECK_OK(ncclRedOpDestroy(op, comm));
        CHECK(ramp_matches(rank, out, 8, 0, 5));
    }
}

static void check_call_config(const struct rank *rank, ncclComm_t comm, int32_t *in, int32_t *out)
{
    /* The layout of release 2.32. */
    struct call_config {
        size_t size;
        unsigned magic, version;
        void *extensions;
        int least, most, multicast, cluster;
        const char *algorithms;
        int insists, policy;
        uint64_t tag;
        void *event;
    } config = {sizeof config, 0xcafebeef, 23203, NULL,    INT_MIN, 2,   INT_MIN,
                INT_MIN,       NULL,       1,     INT_MIN, 0,       NULL};
    ncclResult_t (*all_reduce)(const void *, void *, size_t, ncclDataType_t, ncclRedOp_t,
                               ncclComm_t, cudaStream_t, const struct call_config *) =
        newer("ncclAllReduceConfig");
    CHECK_OK(all_reduce(in, out, 8, ncclInt32, ncclSum, comm, rank->stream, &config));
    config.algorithms = "Rong";
    CHECK_STATUS(all_reduce(in, out, 8, ncclInt32, ncclProd, comm, rank->stream, &config),
                 ncclInvalidArgument, "config.algSelection is \"Rong\"");
    CHECK(ramp_matches(rank, out, 8, 0, 2));
}

static void calls_body(struct rank *rank)
{
    ncclSimInfo_t simulation = NCCL_SIM_INFO_INITIALIZER;
    ncclResult_t state = ncclInProgress;
    ncclWindow_t window;
    ncclComm_t comm;
    int32_t *memory;
    void *handle;
    int value = 0;
    CHECK_OK(ncclGetVersion(&value));
    CHECK(value == NCCL_VERSION(2, 32, 3));
    CHECK_OK(ncclCommInitRank(&comm, 2, share_id(rank), rank->number));
    CHECK(ncclCommCount(comm, &value) == ncclSuccess && value == 2);
    CHECK(pncclCommUserRank(comm, &value) == ncclSuccess && value == rank->number);
    CHECK(ncclCommCuDevice(comm, &value) == ncclSuccess &&
          value == (rank->device > 0 ? rank->device : 0));
    CHECK_OK(ncclMemAlloc((void **)&memory, 4096));
    CHECK_OK(ncclCommRegister(comm, memory, 4096, &handle));
    CHECK_OK(ncclCommWindowRegister(comm, memory, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
    check_collectives(rank, comm, memory, memory + 100);
    check_operators(rank, comm, memory, memory + 100);
    check_call_config(rank, comm, memory, memory + 100);
    CHECK_OK(ncclGroupStart());
    CHECK_OK(ncclAllReduce(memory, memory, 8, ncclInt32, ncclSum, comm, rank->stream));
    CHECK(ncclGroupSimulateEnd(&simulation) == ncclSuccess && simulation.estimatedTime > 0);
    CHECK(ncclBcast(memory, 8, ncclInt32, 9, comm, rank->stream) == ncclInvalidArgument);
    CHECK(strstr(ncclGetLastError(comm), "root is 9, expected 0 to 1") != NULL);
    CHECK(ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclSuccess);
    CHECK_OK(ncclCommWindowDeregister(comm, window));
    CHECK_OK(ncclCommDeregister(comm, handle));
    CHECK_OK(ncclCommFinalize(comm));
    CHECK_OK(ncclCommDestroy(comm));
    CHECK_OK(ncclMemFree(memory));
}

/* Each config ends where its allocation does, so that a sanitizer sees a read beyond it. */
static void configs_body(struct rank *rank)
{
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    ncclConfig_t bad = initial;
    ncclComm_t comm;
    for (size_t size = 40; size <= 128; size += 8) {
        ncclConfig_t wanted = initial;
        char *config = calloc(1, size);
        CHECK(config != NULL);
        wanted.size = size;
        wanted.maxCTAs = 2;
        memcpy(config, &wanted, size < sizeof wanted ? size : sizeof wanted);
        ncclUniqueId id = share_id(rank);
        CHECK_OK(ncclGroupStart());
        CHECK_OK(ncclCommInitRankConfig(&comm, 2, id, rank->number, (ncclConfig_t *)config));
        CHECK_OK(ncclGroupEnd());
        CHECK(comm_property((tutti_comm *)comm, TUTTI_MAX_BLOCKS) == (rank->device >= 0 ? 2 : 1));
        CHECK_OK(ncclCommDestroy(comm));
        free(config);
    }
    bad.minCTAs = 4;
    bad.maxCTAs = 2;
    CHECK_STATUS(ncclCommInitRankConfig(&comm, 2, share_id(rank), 0, &bad), ncclInvalidArgument,
                 "maxCTAs is 2, expected 4 or more");
    bad.magic = 0;
    CHECK_STATUS(ncclCommInitRankConfig(&comm, 2, share_id(rank), 0, &bad), ncclInvalidArgument,
                 "magic 0x0");
}

static void families_body(struct rank *rank)
{
    ncclResult_t (*query)(ncclComm_t, void *) = newer("ncclCommQueryProperties");
    struct {
        size_t size;
        unsigned magic, version;
        int rank, ranks, beyond;
    } properties = {24, 0xcafebeef, 22900, -1, -1, 77};
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId ids[] = {share_id(rank), share_id(rank)};
    ncclComm_t comms[3] = {NULL};
    int excluded = 0;
    config.blocking = 0;
    CHECK(ncclCommInitRankScalable(&comms[0], 3, rank->number, 2, ids, &config) == ncclInProgress);
    CHECK_OK(comm_await((tutti_comm *)comms[0]));
    CHECK_OK(query(comms[0], &properties));
    CHECK(properties.rank == rank->number && properties.ranks == 3 && properties.beyond == 77);
    CHECK(ncclCommSplit(comms[0], rank->number == 1 ? NCCL_SPLIT_NOCOLOR : 0, 0, &comms[1], NULL) ==
          ncclInProgress);
    CHECK_OK(comm_await((tutti_comm *)comms[0]));
    if (rank->number != 1) {
        check_sum(rank, (tutti_comm *)comms[1], 10);
    }
    if (rank->number != excluded) {
        CHECK(ncclCommShrink(comms[0], &excluded, 1, &comms[2], NULL, NCCL_SHRINK_ABORT) ==
              ncclInProgress);
        check_sum(rank, (tutti_comm *)comms[2], 10);
    }
    for (int index = 0; index < 3; index++) {
        CHECK_OK(ncclCommAbort(comms[index]));
    }
}

struct wait_descriptor {
    int count;
    int peer;
    int index;
    int context;
};

/* A large put goes by copy engine, and a small one by kernel. */
static void one_sided_body(struct rank *rank)
{
    int (*put)(const void *, size_t, ncclDataType_t, int, ncclWindow_t, size_t, int, int, unsigned,
               ncclComm_t, cudaStream_t) = newer("ncclPutSignal");
    int (*signal)(int, int, int, unsigned, ncclComm_t, cudaStream_t) = newer("ncclSignal");
    int (*wait)(int, const struct wait_descriptor *, ncclComm_t, cudaStream_t) =
        newer("ncclWaitSignal");
    const size_t count = 50000;
    rank->comm = rank->comm != NULL ? rank->comm : rank_create_comm(rank, NULL);
    ncclComm_t comm = (ncclComm_t)rank->comm;
    int peer = 1 - rank->number;
    int32_t *input = ramp_allocate(rank, count, rank->number, 2);
    int32_t *memory;
    ncclWindow_t window;
    CHECK_OK(ncclMemAlloc((void **)&memory, 1 << 20));
    CHECK_OK(ncclCommWindowRegister(comm, memory, 1 << 20, &window, NCCL_WIN_COLL_SYMMETRIC));
    CHECK_STATUS(put(input, 3, ncclInt32, peer, window, 0, 8, 0, 0, comm, rank->stream),
                 ncclInvalidArgument, "sigIdx is 8");
    CHECK_OK(put(input, 3, ncclInt32, peer, window, 4, 0, 0, 0, comm, rank->stream));
    CHECK_OK(put(input, count, ncclInt32, peer, window, 16, 7, 1, 0, comm, rank->stream));
    CHECK_OK(signal(peer, 7, 1, 0, comm, rank->stream));
    CHECK_OK(
        wait(2, (struct wait_descriptor[]){{1, peer, 0, 0}, {2, peer, 7, 1}}, comm, rank->stream));
    CHECK(ramp_matches(rank, memory + 1, 3, peer, 2) &&
          ramp_matches(rank, memory + 4, count, peer, 2));
    rank_barrier(rank);
    CHECK_OK(ncclMemFree(memory));
    buffer_free(rank, input);
}

static void init_all_body(struct rank *rank)
{
    const int devices[] = {0, 0, 0};
    ncclComm_t comms[3];
    CHECK_OK(ncclCommInitAll(comms, 3, devices));
    for (int index = 0; index < 3; index++) {
        CHECK(ncclCommUserRank(comms[index], &rank->number) == ncclSuccess &&
              rank->number == index);
        CHECK_OK(ncclCommDestroy(comms[index]));
    }
    ncclResult_t (*unsupported)(void) = newer("ncclSetEncryption");
    CHECK_STATUS(unsupported(), ncclInvalidUsage, "ncclSetEncryption is not supported");
}

#define ABI_TEST(name, ...)                               \
    TEST(name)                                            \
    {                                                     \
        job_run((struct job){__VA_ARGS__, .bare = true}); \
    }
#else
#define ABI_TEST(name, ...)                                   \
    TEST(name)                                                \
    {                                                         \
        SKIP_UNLESS(false, "the CUDA toolkit has no nccl.h"); \
    }
#endif

ABI_TEST(every_call_takes_its_arguments_in_nccls_order, 2, calls_body, .warning = "root is 9")
ABI_TEST(configs_of_every_size, 2, configs_body, .warning = "and magic 0x0")
ABI_TEST(scalable_init_split_shrink_and_properties, 3, .body = families_body)
ABI_TEST(put_signal_and_wait, 2, one_sided_body, .warning = "sigIdx is 8")
ABI_TEST(init_all_and_an_unsupported_call, 1, init_all_body,
         .warning = "ncclSetEncryption is not supported")

TEST_MAIN(cmocka_unit_test(every_call_takes_its_arguments_in_nccls_order),
          cmocka_unit_test(configs_of_every_size),
          cmocka_unit_test(scalable_init_split_shrink_and_properties),
          cmocka_unit_test(put_signal_and_wait), cmocka_unit_test(init_all_and_an_unsupported_call))
