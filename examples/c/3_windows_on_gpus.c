/* One thread drives all the GPUs, which sum a window in place.
 *
 *   cc 3_windows_on_gpus.c -I$CUDA_HOME/include -lcuda $(pkg-config --cflags --libs tutti)
 *   ./a.out
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include <tutti.h>

/* Success is 0 for both libraries. Tutti has logged its own cause. */
#define CHECK(call) ((call) == 0 ? (void)0 : (puts(#call " failed"), exit(1)))

enum {
    COUNT = 1 << 20
};

static struct gpu {
    CUcontext context;
    CUstream stream;
    tutti_comm *comm;
    tutti_window *window;
    void *buffer;
} gpus[TUTTI_NODE_RANKS];

/* Creating and registering wait for all ranks, so one thread must make those calls in a group. */
static void set_up(int count)
{
    tutti_id id;
    CHECK(tutti_id_create(&id));
    CHECK(tutti_group_begin());
    for (int rank = 0; rank < count; rank++) {
        struct gpu *gpu = &gpus[rank];
        CHECK(cuDevicePrimaryCtxRetain(&gpu->context, rank));
        CHECK(cuCtxSetCurrent(gpu->context));
        CHECK(cuStreamCreate(&gpu->stream, CU_STREAM_NON_BLOCKING));
        CHECK(tutti_memory_allocate(&gpu->buffer, COUNT));
        CHECK(cuMemsetD8Async((CUdeviceptr)gpu->buffer, 1, COUNT, gpu->stream));
        CHECK(tutti_comm_create(&gpu->comm, &id, rank, count, NULL));
    }
    CHECK(tutti_group_end());
    CHECK(tutti_group_begin());
    for (struct gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        CHECK(tutti_window_register(gpu->comm, gpu->buffer, COUNT, &gpu->window));
    }
    CHECK(tutti_group_end());
}

int main(void)
{
    int count;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    set_up(count);

    CHECK(tutti_group_begin());
    for (struct gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        CHECK(tutti_all_reduce(gpu->comm, gpu->buffer, gpu->buffer, COUNT, TUTTI_UINT8, TUTTI_SUM,
                               gpu->stream));
    }
    CHECK(tutti_group_end());

    for (struct gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        unsigned char sum;
        CHECK(cuCtxSetCurrent(gpu->context));
        CHECK(
            cuMemcpyAsync((CUdeviceptr)&sum, (CUdeviceptr)gpu->buffer + COUNT - 1, 1, gpu->stream));
        CHECK(cuStreamSynchronize(gpu->stream));
        CHECK(tutti_comm_status(gpu->comm)); /* a failure on the GPU shows only here */
        printf("GPU %d: the sum is %d\n", (int)(gpu - gpus), sum);
    }
    for (struct gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        CHECK(cuCtxSetCurrent(gpu->context));
        CHECK(tutti_comm_destroy(gpu->comm));
        CHECK(tutti_memory_free(gpu->buffer));
        CHECK(cuStreamDestroy(gpu->stream));
    }
    return 0;
}
