/* A kernel of your own sums all ranks' partial results and adds them to a residual, in one pass.
 * One thread drives four ranks, which share GPUs if there are fewer.
 *
 *   nvcc 4_fused_kernel.cu $(pkg-config --cflags --libs tutti)
 *   ./a.out
 */
#include <stdio.h>
#include <stdlib.h>

#include <tutti.h>

/* Success is 0 for both libraries. Tutti has logged its own cause. */
#define CHECK(call) ((call) == 0 ? (void)0 : (puts(#call " failed"), exit(1)))

enum {
    RANKS = 4,
    BLOCKS = 8,
    THREADS = 256,
    COUNT = BLOCKS * THREADS
};

static struct rank {
    int gpu;
    cudaStream_t stream;
    tutti_comm *comm;
    tutti_window *window;
    float *partial; /* this rank's part of the window */
    float *residual;
} ranks[RANKS];

static __global__ void fill(float *values, float value)
{
    values[blockIdx.x * THREADS + threadIdx.x] = value;
}

static __global__ void add_partials(float *residual, tutti_layout partials)
{
    unsigned index = blockIdx.x * THREADS + threadIdx.x;
    float sum = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        sum += ((const float *)(partials.base + rank * partials.stride))[index];
    }
    residual[index] += sum;
}

static void set_up(void)
{
    tutti_id id;
    int gpus;
    CHECK(cudaGetDeviceCount(&gpus));
    CHECK(tutti_id_create(&id));
    CHECK(tutti_group_begin());
    for (int number = 0; number < RANKS; number++) {
        struct rank *rank = &ranks[number];
        rank->gpu = number % gpus;
        CHECK(cudaSetDevice(rank->gpu));
        CHECK(cudaStreamCreateWithFlags(&rank->stream, cudaStreamNonBlocking));
        CHECK(cudaMalloc(&rank->residual, COUNT * sizeof(float)));
        /* CUDA loads a kernel at its first use, which can wait for a barrier that is running. */
        CHECK(cudaFuncSetCacheConfig(add_partials, cudaFuncCachePreferNone));
        CHECK(tutti_comm_create(&rank->comm, &id, number, RANKS, NULL));
    }
    CHECK(tutti_group_end());
    CHECK(tutti_group_begin());
    for (struct rank *rank = ranks; rank < ranks + RANKS; rank++) {
        CHECK(tutti_window_allocate(rank->comm, COUNT * sizeof(float), &rank->window));
    }
    CHECK(tutti_group_end());
}

static void barrier(void)
{
    CHECK(tutti_group_begin());
    for (struct rank *rank = ranks; rank < ranks + RANKS; rank++) {
        CHECK(tutti_barrier(rank->comm, rank->stream));
    }
    CHECK(tutti_group_end());
}

int main(void)
{
    set_up();
    for (int number = 0; number < RANKS; number++) {
        struct rank *rank = &ranks[number];
        CHECK(cudaSetDevice(rank->gpu));
        CHECK(tutti_window_memory(rank->comm, rank->window, (void **)&rank->partial));
        fill<<<BLOCKS, THREADS, 0, rank->stream>>>(rank->partial, number + 1);
        fill<<<BLOCKS, THREADS, 0, rank->stream>>>(rank->residual, 100 * number);
    }

    barrier(); /* all partial results have been written */
    for (struct rank *rank = ranks; rank < ranks + RANKS; rank++) {
        tutti_layout partials;
        CHECK(tutti_window_layout(rank->comm, rank->window, &partials));
        if (partials.obstacle != NULL) {
            printf("the window is not symmetric, since %s\n", partials.obstacle);
            return 1;
        }
        CHECK(cudaSetDevice(rank->gpu));
        add_partials<<<BLOCKS, THREADS, 0, rank->stream>>>(rank->residual, partials);
    }
    barrier(); /* all have been read, so they may be overwritten */

    for (int number = 0; number < RANKS; number++) {
        struct rank *rank = &ranks[number];
        float last;
        CHECK(cudaSetDevice(rank->gpu));
        CHECK(cudaStreamSynchronize(rank->stream));
        CHECK(tutti_comm_status(rank->comm)); /* a failure on the GPU shows only here */
        CHECK(cudaMemcpy(&last, rank->residual + COUNT - 1, sizeof last, cudaMemcpyDeviceToHost));
        printf("rank %d: the residual is %g\n", number, last);
    }
    for (struct rank *rank = ranks; rank < ranks + RANKS; rank++) {
        CHECK(cudaSetDevice(rank->gpu));
        CHECK(tutti_comm_destroy(rank->comm)); /* this frees the window too */
        CHECK(cudaFree(rank->residual));
    }
    return 0;
}
