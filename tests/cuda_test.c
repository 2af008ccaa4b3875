/* Streams, graphs, contexts and kinds of memory. It needs a driver, real or simulated. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/memory.h"

enum {
    COUNT = 300000,
    GRANULE = 2 << 20
};

static void sum_on(tutti_comm *comm, int32_t *buffer, size_t count, CUstream stream)
{
    CHECK_OK(tutti_all_reduce(comm, buffer, buffer, count, TUTTI_INT32, TUTTI_SUM, stream));
}

static CUstream new_stream(void)
{
    CUstream stream = NULL;
    CHECK_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static void order_after(CUstream waiter, CUstream stream)
{
    CUevent event = NULL;
    CHECK_CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CHECK_CUDA(cuEventRecord, event, stream);
    CHECK_CUDA(cuStreamWaitEvent, waiter, event, 0);
    CHECK_CUDA(cuEventDestroy, event);
}

/* Each call doubles one buffer, and nothing but the communicator orders them. Rank 1 starts late,
 * so that rank 0 has queued all of them before the first can end. */
static void order_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    CUstream other = new_stream();
    capture_begin(rank);
    order_after(other, rank->stream);
    sum_on(rank->comm, buffer, COUNT, rank->stream);
    sum_on(rank->comm, buffer, COUNT, other);
    sum_on(rank->comm, buffer, COUNT, rank->stream);
    order_after(rank->stream, other);
    CUgraphExec graph = capture_end(rank);
    tutti_sleep(0.2 * rank->number);
    for (int round = 0; round < 3; round++) {
        CUstream temporary = new_stream();
        sum_on(rank->comm, buffer, COUNT, temporary);
        CHECK_CUDA(cuStreamDestroy, temporary);
        CHECK_CUDA(cuGraphLaunch, graph, other);
        sum_on(rank->comm, buffer, COUNT, rank->stream);
    }
    CHECK(ramp_matches(rank, buffer, COUNT, 1 << 15, 1 << 15));
    CHECK_CUDA(cuGraphExecDestroy, graph);
    buffer_free(rank, buffer);
}

/* The group's second stream is held up by another communicator, and read as soon as it drains. */
static void group_streams_body(struct rank *rank)
{
    struct rank second = *rank;
    tutti_comm *earlier = rank_create_comm(rank, NULL);
    int32_t *buffer = ramp_allocate(rank, 2 * COUNT, 1, 0);
    second.stream = new_stream();
    tutti_sleep(0.2 * rank->number);
    sum_on(earlier, buffer + COUNT, COUNT, second.stream);
    CHECK_OK(tutti_group_begin());
    sum_on(rank->comm, buffer + COUNT, COUNT, rank->stream);
    sum_on(rank->comm, buffer, COUNT, second.stream);
    CHECK_OK(tutti_group_end());
    CHECK(ramp_matches(&second, buffer, COUNT, 2, 0) &&
          ramp_matches(&second, buffer + COUNT, COUNT, 4, 0));
    CHECK_OK(tutti_comm_destroy(earlier));
    buffer_free(rank, buffer);
}

static void half_captured_body(struct rank *rank)
{
    CUstream streams[] = {rank->stream, new_stream()};
    int32_t *buffer = ramp_allocate(rank, 2 * COUNT, 1, 0);
    capture_begin(rank);
    for (int first = 0; first < 2; first++) {
        CHECK_OK(tutti_group_begin());
        sum_on(rank->comm, buffer, COUNT, streams[first]);
        sum_on(rank->comm, buffer + COUNT, COUNT, streams[1 - first]);
        CHECK_STATUS(tutti_group_end(), TUTTI_ERROR_USAGE, "in one graph capture or in none");
    }
    CHECK_CUDA(cuGraphExecDestroy, capture_end(rank));
    check_sum_in(rank, rank->comm, buffer, COUNT);
    buffer_free(rank, buffer);
}

static size_t free_bytes(const struct rank *rank)
{
    size_t bytes = 0;
    size_t total;
    rank_barrier(rank);
    CHECK_CUDA(cuMemGetInfo, &bytes, &total);
    rank_barrier(rank);
    return bytes;
}

static void outliving_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    tutti_comm *comm = rank_create_comm(rank, NULL);
    capture_begin(rank);
    sum_on(comm, buffer, COUNT, rank->stream);
    CUgraphExec graph = capture_end(rank);
    CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
    CHECK_OK(tutti_comm_destroy(comm));
    CHECK(ramp_matches(rank, buffer, COUNT, 2, 2));
    size_t held = free_bytes(rank);
    if (rank->number == 0) {
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        CHECK(buffer_holds_byte(rank, buffer, 0xff, COUNT * sizeof *buffer));
    }
    rank_barrier(rank);
    CHECK_CUDA(cuGraphExecDestroy, graph);
    size_t now = 0;
    size_t total;
    CHECK_EVENTUALLY(tutti_cuda.cuMemGetInfo(&now, &total) == CUDA_SUCCESS &&
                     now >= held + (40 << 20));
    buffer_free(rank, buffer);
}

/* The library's threads still poll the communicator after the reset. */
static void reset_body(struct rank *rank)
{
    check_sum(rank, rank->comm, COUNT);
    rank_barrier(rank);
    CHECK_OTHER_CUDA(cuDevicePrimaryCtxReset, rank->device);
    tutti_sleep(0.3);
    rank_barrier(rank);
    exit(0);
}

static void exit_with_graph_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    capture_begin(rank);
    sum_on(rank->comm, buffer, COUNT, rank->stream);
    CHECK_CUDA(cuGraphLaunch, capture_end(rank), rank->stream);
    CHECK(ramp_matches(rank, buffer, COUNT, 2, 2));
    if (rank->number == 0) {
        rank->comm = NULL;
    }
}

/* Rank 1 comes to the waiting call only after rank 0 has destroyed the other communicator. */
static void destroy_beside_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    tutti_comm *other = rank_create_comm(rank, NULL);
    if (rank->number == 0) {
        sum_on(rank->comm, buffer, COUNT, rank->stream);
    }
    CHECK_OK(tutti_comm_destroy(other));
    rank_barrier(rank);
    if (rank->number == 1) {
        sum_on(rank->comm, buffer, COUNT, rank->stream);
    }
    CHECK(ramp_matches(rank, buffer, COUNT, 2, 2));
    buffer_free(rank, buffer);
}

static void map_granules(const struct rank *rank, CUdeviceptr start, int count)
{
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, rank->device}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (int granule = 0; granule < count; granule++) {
        CUmemGenericAllocationHandle handle = 0;
        CHECK_CUDA(cuMemCreate, &handle, GRANULE, &properties, 0);
        CHECK_CUDA(cuMemMap, start + (size_t)granule * GRANULE, GRANULE, 0, handle, 0);
        CHECK_CUDA(cuMemRelease, handle);
    }
    CHECK_CUDA(cuMemSetAccess, start, (size_t)count * GRANULE, &access, 1);
}

struct thread_call {
    const struct rank *rank;
    int32_t *buffer;
    CUcontext context; /* to have current, or NULL */
};

static void *sum_from_elsewhere(void *argument)
{
    const struct thread_call *thread_call = argument;
    tutti_window *window;
    CUcontext after = NULL;
    CHECK_CUDA(cuCtxSetCurrent, thread_call->context);
    CHECK_OK(
        tutti_window_register(thread_call->rank->comm, thread_call->buffer, COUNT * 4, &window));
    sum_on(thread_call->rank->comm, thread_call->buffer, COUNT, thread_call->rank->stream);
    sum_on(thread_call->rank->comm, thread_call->buffer, 1, thread_call->rank->stream);
    CHECK_OK(tutti_comm_finalize(thread_call->rank->comm));
    CHECK_OK(tutti_window_deregister(thread_call->rank->comm, window));
    CHECK_CUDA(cuCtxGetCurrent, &after);
    CHECK(after == thread_call->context);
    return NULL;
}

/* The ranks use different kinds at once. Over the rounds, every pair of kinds occurs. */
static void kinds_body(struct rank *rank)
{
    enum {
        PLAIN,
        POOLED,
        MANAGED,
        PINNED,
        TWO_MAPPINGS,
        KINDS
    };
    CUdeviceptr memory[KINDS] = {0};
    CUcontext foreign = NULL;
    CUdeviceptr range = 0;
    CHECK_OTHER_CUDA(cuCtxCreate, &foreign, NULL, 0, rank->device);
    CHECK_CUDA(cuCtxPopCurrent, &foreign);
    CHECK_CUDA(cuMemAlloc, &memory[PLAIN], COUNT * 4);
    CHECK_OTHER_CUDA(cuMemAllocAsync, &memory[POOLED], COUNT * 4, rank->stream);
    CHECK_OTHER_CUDA(cuMemAllocManaged, &memory[MANAGED], COUNT * 4, CU_MEM_ATTACH_GLOBAL);
    CHECK_CUDA(cuMemHostAlloc, (void **)&memory[PINNED], COUNT * 4, 0);
    CHECK_CUDA(cuMemAddressReserve, &range, 2 * GRANULE, 0, 0, 0);
    map_granules(rank, range, 2);
    memory[TWO_MAPPINGS] = range + GRANULE - 4004;
    for (int round = 0; round < 20 * KINDS; round++) {
        int kind = (round + rank->number * (round / KINDS)) % KINDS;
        struct thread_call thread_call = {rank, (int32_t *)memory[kind],
                                          round % 2 == 0 ? NULL : foreign};
        pthread_t thread;
        ramp_write(rank, thread_call.buffer, COUNT, 0, round);
        CHECK(pthread_create(&thread, NULL, sum_from_elsewhere, &thread_call) == 0);
        pthread_join(thread, NULL);
        CHECK(ramp_matches(rank, thread_call.buffer, COUNT, 0, 2 * round));
    }
    sum_on(rank->comm, (int32_t *)memory[POOLED], COUNT, rank->stream);
    CHECK_OTHER_CUDA(cuMemFreeAsync, memory[POOLED], rank->stream);
    CHECK_OK(tutti_comm_finalize(rank->comm));
    rank_barrier(rank);
    CHECK_CUDA(cuMemFree, memory[PLAIN]);
    CHECK_CUDA(cuMemFree, memory[MANAGED]);
    CHECK_CUDA(cuMemUnmap, range, 2 * GRANULE);
    CHECK_CUDA(cuMemAddressFree, range, 2 * GRANULE);
}

static void refuse(const struct rank *rank, void *buffer, size_t count, const char *why)
{
    char text[128];
    snprintf(text, sizeof text, "%p, %s", buffer, why);
    CHECK_STATUS(
        tutti_all_reduce(rank->comm, buffer, buffer, count, TUTTI_INT32, TUTTI_SUM, rank->stream),
        TUTTI_ERROR_ARGUMENT, text);
}

static void unreachable_body(struct rank *rank)
{
    int32_t *pageable = calloc(16, sizeof *pageable);
    int32_t *freed = buffer_allocate(rank, 4 * GRANULE);
    int32_t *small = buffer_allocate(rank, 4096);
    int reaches_pageable = 0;
    buffer_free(rank, freed);
    CHECK_CUDA(cuDeviceGetAttribute, &reaches_pageable, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
               rank->device);
    if (reaches_pageable) {
        check_sum_in(rank, rank->comm, pageable, 16);
    } else {
        refuse(rank, pageable, 16, "which is pageable host memory");
    }
    refuse(rank, freed, 16, "which is not allocated");
    refuse(rank, (void *)4096, 16, "which is not allocated");
    refuse(rank, small, (size_t)1 << 44, "and its allocation ends before");
    check_sum_in(rank, rank->comm, small, 16);
    buffer_free(rank, small);
    CUdeviceptr range = 0;
    CHECK_CUDA(cuMemAddressReserve, &range, 2 * GRANULE, 0, 0, 0);
    map_granules(rank, range, 1);
    refuse(rank, (void *)range, GRANULE / sizeof *small + 1, "and its allocation ends before");
    CHECK_CUDA(cuMemUnmap, range, GRANULE);
    CHECK_CUDA(cuMemAddressFree, range, 2 * GRANULE);
    free(pageable);
}

static void remap_body(struct rank *rank)
{
    CUdeviceptr range = 0;
    CHECK_CUDA(cuMemAddressReserve, &range, GRANULE, 0, 0, 0);
    map_granules(rank, range, 1);
    capture_begin(rank);
    sum_on(rank->comm, (int32_t *)range, COUNT, rank->stream);
    CUgraphExec graph = capture_end(rank);
    for (int round = 0; round < 3; round++) {
        ramp_write(rank, (int32_t *)range, COUNT, round, 1);
        CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
        CHECK(ramp_matches(rank, (int32_t *)range, COUNT, 2 * round, 2));
        CHECK_CUDA(cuMemUnmap, range, GRANULE);
        map_granules(rank, range, 1);
    }
    CHECK_CUDA(cuGraphExecDestroy, graph);
    CHECK_CUDA(cuMemUnmap, range, GRANULE);
    CHECK_CUDA(cuMemAddressFree, range, GRANULE);
}

/* The driver keeps each kernel node's arguments on the GPU, so that is allowed for. */
static void budget_body(struct rank *rank)
{
    enum {
        GRAPHS = 30,
        CALLS = 100,
        MIB = 1 << 20
    };
    int32_t *buffer = ramp_allocate(rank, COUNT, 0, 0);
    size_t sharers = rank_highest(rank, rank->device) == 0 ? (size_t)rank->ranks : 1;
    CUgraphExec graphs[GRAPHS];
    size_t before = free_bytes(rank);
    rank->comm = rank_create_comm(rank, NULL);
    check_sum_in(rank, rank->comm, buffer, COUNT);
    size_t after = free_bytes(rank);
    CHECK(before - after <= sharers * 64 * MIB);
    for (int graph = 0; graph < GRAPHS; graph++) {
        capture_begin(rank);
        for (int call = 0; call < CALLS; call++) {
            sum_on(rank->comm, buffer, call == 0 ? COUNT : 4, rank->stream);
        }
        graphs[graph] = capture_end(rank);
    }
    CHECK_CUDA(cuGraphLaunch, graphs[0], rank->stream);
    rank_synchronize(rank);
    CHECK(after - free_bytes(rank) <= sharers * GRAPHS * MIB);
    for (int graph = 0; graph < GRAPHS; graph++) {
        CHECK_CUDA(cuGraphExecDestroy, graphs[graph]);
    }
    buffer_free(rank, buffer);
}

static void *abort_later(void *comm)
{
    tutti_sleep(0.5);
    CHECK_OK(tutti_comm_abort(comm));
    return NULL;
}

/* Loading a kernel waits for the running ones, and holds the context while it does. */
static void lazy_loading_body(struct rank *rank)
{
    static const char source[] =
        ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry nothing() { ret; }\n";
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = new_stream()};
    int32_t *buffer = ramp_allocate(rank, 16, 0, 1);
    CUmodule module = NULL;
    CUfunction function = NULL;
    pthread_t thread;
    if (rank->number == 0) {
        sum_on(rank->comm, buffer, 16, rank->stream);
        CHECK(pthread_create(&thread, NULL, abort_later, rank->comm) == 0);
        CHECK_CUDA(cuModuleLoadData, &module, source);
        CHECK_CUDA(cuModuleGetFunction, &function, module, "nothing");
        CHECK_CUDA(cuLaunchKernelEx, &config, function, NULL, NULL);
        CHECK(buffer_holds_byte(rank, buffer, 0xff, 16 * sizeof *buffer));
        pthread_join(thread, NULL);
        rank->comm = NULL;
    }
    rank_barrier(rank);
    buffer_free(rank, buffer);
}

static void graph_allocation_body(struct rank *rank)
{
    int32_t *buffer = ramp_allocate(rank, COUNT, 1, 1);
    CUdeviceptr scratch = 0;
    capture_begin(rank);
    CHECK_OTHER_CUDA(cuMemAllocAsync, &scratch, COUNT * 4, rank->stream);
    CHECK_OK(tutti_all_reduce(rank->comm, buffer, (void *)scratch, COUNT, TUTTI_INT32, TUTTI_SUM,
                              rank->stream));
    CHECK_OK(tutti_all_reduce(rank->comm, (void *)scratch, buffer, COUNT, TUTTI_INT32, TUTTI_SUM,
                              rank->stream));
    CHECK_OTHER_CUDA(cuMemFreeAsync, scratch, rank->stream);
    CUgraphExec graph = capture_end(rank);
    CHECK_CUDA(cuGraphLaunch, graph, rank->stream);
    CHECK(ramp_matches(rank, buffer, COUNT, 4, 4));
    CHECK_CUDA(cuGraphExecDestroy, graph);
    buffer_free(rank, buffer);
}

#define ON_A_DRIVER(name, ...)                                             \
    TEST(name)                                                             \
    {                                                                      \
        SKIP_UNLESS(test_backend() != ON_HOST, "there is no CUDA driver"); \
        job_run((struct job){2, __VA_ARGS__});                             \
    }

ON_A_DRIVER(issue_order_holds_across_streams_and_graphs, .body = order_body)
ON_A_DRIVER(a_group_joins_its_streams, .body = group_streams_body)
ON_A_DRIVER(a_group_that_is_half_captured_is_refused, half_captured_body,
            .warning = "in one graph capture or in none")
ON_A_DRIVER(a_graph_outlives_its_communicator, outliving_body, .bare = true)
ON_A_DRIVER(destroy_while_another_communicator_waits, .body = destroy_beside_body)
ON_A_DRIVER(every_kind_of_memory_from_any_thread_20_times, .body = kinds_body)
ON_A_DRIVER(an_unreachable_pointer_is_named, unreachable_body, .warning = "which is not allocated")
ON_A_DRIVER(a_graph_follows_new_pages_at_the_same_address, .body = remap_body)
ON_A_DRIVER(communicators_and_graphs_stay_within_their_memory, budget_body, .bare = true)

TEST(a_device_reset_with_a_communicator_alive_is_no_crash)
{
    SKIP_UNLESS(test_backend() == ON_GPU, "it needs the real driver");
    job_run((struct job){2, .body = reset_body});
    job_run((struct job){.body = reset_body, .nodes = "ab"});
}

TEST(exit_with_a_graph_and_its_communicator_alive)
{
    SKIP_UNLESS(test_backend() == ON_GPU, "the simulated driver counts that as a leak");
    job_run((struct job){2, .body = exit_with_graph_body});
}

TEST(abort_needs_no_driver_call_during_a_lazy_load)
{
    SKIP_UNLESS(test_backend() == ON_GPU, "it needs a real driver, to load another module");
    job_run((struct job){2, lazy_loading_body, .settings = {"CUDA_MODULE_LOADING=LAZY"}});
}

TEST(memory_that_a_graph_allocates)
{
    SKIP_UNLESS(test_backend() == ON_GPU, "allocation nodes are not simulated");
    job_run((struct job){2, .body = graph_allocation_body});
}

TEST_MAIN(cmocka_unit_test(issue_order_holds_across_streams_and_graphs),
          cmocka_unit_test(a_group_joins_its_streams),
          cmocka_unit_test(a_group_that_is_half_captured_is_refused),
          cmocka_unit_test(a_graph_outlives_its_communicator),
          cmocka_unit_test(destroy_while_another_communicator_waits),
          cmocka_unit_test(every_kind_of_memory_from_any_thread_20_times),
          cmocka_unit_test(an_unreachable_pointer_is_named),
          cmocka_unit_test(a_graph_follows_new_pages_at_the_same_address),
          cmocka_unit_test(communicators_and_graphs_stay_within_their_memory),
          cmocka_unit_test(a_device_reset_with_a_communicator_alive_is_no_crash),
          cmocka_unit_test(exit_with_a_graph_and_its_communicator_alive),
          cmocka_unit_test(abort_needs_no_driver_call_during_a_lazy_load),
          cmocka_unit_test(memory_that_a_graph_allocates))
