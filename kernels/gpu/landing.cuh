/* A warp's landing is its part of shared memory. Strips pass through it, from and to any address.
 */
#pragma once

#include "kernels/gpu/stream.cuh"

TUTTI_INLINE uint4 *tutti_landing()
{
    extern __shared__ uint4 tutti_landings[];
    return tutti_landings + threadIdx.x / TUTTI_LANES * (TUTTI_LANDING_BYTES / TUTTI_VECTOR_BYTES);
}

TUTTI_INLINE uint32_t tutti_shared_address(const void *at)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(at));
}

TUTTI_INLINE void tutti_await_landing()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
}

TUTTI_INLINE uint32_t tutti_misalignment(const void *at, uint32_t alignment)
{
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(at)) % alignment;
}

/* The vector that starts `shift` bytes into the first of two. */
TUTTI_INLINE uint4 tutti_shift_vectors(uint4 low, uint4 high, uint32_t shift)
{
    uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    TUTTI_UNROLLED for (uint32_t index = 0; index < 6; index++)
    {
        words[index] = shift & 8 ? words[index + 2] : words[index];
    }
    TUTTI_UNROLLED for (uint32_t index = 0; index < 5; index++)
    {
        words[index] = shift & 4 ? words[index + 1] : words[index];
    }
    uint32_t bits = shift % 4 * 8;
    return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
            __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], words[4], bits)};
}

/* A strip at any address is a head, aligned vectors, and a tail. No byte outside it may be touched,
 * so half of the lanes take a byte of the head each, and the others one of the tail. */
struct tutti_cut {
    uint32_t head;
    uint32_t vectors;
    uint32_t edge; /* the offset of this lane's byte, which may lie past the end */
};

TUTTI_INLINE tutti_cut tutti_cut_strip(const char *at, uint32_t bytes)
{
    constexpr uint32_t size = TUTTI_VECTOR_BYTES;
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    uint32_t head = min(bytes, (size - tutti_misalignment(at, size)) % size);
    uint32_t vectors = (bytes - head) / size;
    return {head, vectors,
            lane < head   ? lane
            : lane < size ? bytes
                          : head + (vectors - 1) * size + lane};
}

TUTTI_INLINE void tutti_land_vectors(uint4 *row, const char *source, uint32_t vectors)
{
    _Pragma("unroll 2") for (uint32_t at = threadIdx.x % TUTTI_LANES; at < vectors;
                             at += TUTTI_LANES)
    {
        asm volatile(
            "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(tutti_shared_address(row + at)),
            "l"(source + at * TUTTI_VECTOR_BYTES));
    }
}

/* The vectors land at the start of the row. Then, last first, they make room for the head. */
TUTTI_COLD void tutti_land_unaligned(uint4 *row, const char *source, uint32_t bytes)
{
    __builtin_assume(__isShared(row));
    __builtin_assume(__isGlobal(source));
    uint32_t lane = threadIdx.x % TUTTI_LANES;
    tutti_cut cut = tutti_cut_strip(source, bytes);
    char edge = cut.edge < bytes ? source[cut.edge] : '\0';
    tutti_land_vectors(row, source + cut.head, cut.vectors);
    tutti_await_landing();
    TUTTI_ROLLED for (uint32_t end = cut.head > 0 ? cut.vectors + 1 : 0; end > 0;
                      end -= min(end, TUTTI_LANES))
    {
        uint32_t at = end - min(end, lane + 1);
        uint4 vector =
            tutti_shift_vectors(row[max(at, 1U) - 1], row[at], TUTTI_VECTOR_BYTES - cut.head);
        __syncwarp();
        row[at] = vector;
    }
    __syncwarp();
    if (cut.edge < bytes) {
        reinterpret_cast<char *>(row)[cut.edge] = edge;
    }
}

TUTTI_COLD void tutti_deliver_unaligned(char *target, const uint4 *row, uint32_t bytes)
{
    __builtin_assume(__isShared(row));
    __builtin_assume(__isGlobal(target));
    tutti_cut cut = tutti_cut_strip(target, bytes);
    _Pragma("unroll 2") for (uint32_t at = threadIdx.x % TUTTI_LANES; at < cut.vectors;
                             at += TUTTI_LANES)
    {
        __stcs(reinterpret_cast<uint4 *>(target + cut.head) + at,
               tutti_shift_vectors(row[at], row[at + (cut.head > 0)], cut.head));
    }
    if (cut.edge < bytes) {
        target[cut.edge] = reinterpret_cast<const char *>(row)[cut.edge];
    }
}
