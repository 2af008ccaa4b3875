/* The GPU's threads, fences and word-sized accesses. machine/primitives.h lists what they do. */
#pragma once

#include <string.h>

#define TUTTI_LANES 32
#define TUTTI_HAS_ONE_BLOCK 0
#define TUTTI_BATCH_POLLS 64 /* polls of several peers at once, before a wait takes them singly */
#define TUTTI_ROLLED _Pragma("unroll 1")
#define TUTTI_UNROLLED _Pragma("unroll")

TUTTI_INLINE uint32_t tutti_block()
{
    return blockIdx.x;
}

TUTTI_INLINE uint32_t tutti_blocks()
{
    return gridDim.x;
}

TUTTI_INLINE uint32_t tutti_thread()
{
    return threadIdx.x;
}

TUTTI_INLINE uint32_t tutti_threads()
{
    return blockDim.x;
}

TUTTI_INLINE void tutti_warp_sync()
{
    __syncwarp();
}

TUTTI_INLINE bool tutti_warp_all(bool value)
{
    return __all_sync(~0U, value);
}

TUTTI_INLINE uint32_t tutti_warp_or(uint32_t bits)
{
    return __reduce_or_sync(~0U, bits);
}

TUTTI_INLINE uint32_t tutti_warp_sum(uint32_t value)
{
    return __reduce_add_sync(~0U, value);
}

TUTTI_INLINE bool tutti_block_all(bool value)
{
    return __syncthreads_and(value);
}

/* Polls of host memory queue up on their way to PCIe, and would starve other kernels' loads. */
TUTTI_COLD bool tutti_back_off(uint32_t polls)
{
    __nanosleep(min(polls, gridDim.x * 16) * 256);
    return polls % 128 == 0;
}

/* Polling for an abort reads host memory, so it is asked for only about once a millisecond. */
TUTTI_INLINE bool tutti_pause(uint32_t spin_polls, uint32_t polls)
{
    if (__builtin_expect(polls > spin_polls, false)) {
        return tutti_back_off(polls);
    }
    return __builtin_expect(polls % 4096 == 0, false);
}

/* A launch may start while the previous kernel on its stream is ending. This waits until that one
 * is complete and its writes are visible. */
TUTTI_INLINE void tutti_await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once a thread of each block has called this, the stream's next kernel may be set up. If that came
 * too early, it could take the multiprocessors of a kernel that this one is still waiting for. */
TUTTI_INLINE void tutti_admit_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

TUTTI_INLINE uint64_t tutti_nanoseconds()
{
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

TUTTI_INLINE uint64_t tutti_load(const uint64_t *at)
{
    uint64_t word;
    asm volatile("ld.relaxed.sys.global.b64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
    return word;
}

TUTTI_INLINE void tutti_store(uint64_t *at, uint64_t word)
{
    asm volatile("st.relaxed.sys.global.b64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}

/* PTX makes a .b128 one access, and a vector one access for each element. The assembler narrows a
 * load of which parts go unused, so libraries_test counts the dense packets' whole loads. */
TUTTI_INLINE tutti_pair tutti_load_pair(const tutti_pair *at)
{
    tutti_pair pair;
    asm volatile("{ .reg .b128 pair;"
                 "  ld.relaxed.sys.global.b128 pair, [%2];"
                 "  mov.b128 {%0, %1}, pair; }"
                 : "=l"(pair.low), "=l"(pair.high)
                 : "l"(at)
                 : "memory");
    return pair;
}

TUTTI_INLINE void tutti_store_pair(tutti_pair *at, tutti_pair pair)
{
    asm volatile("{ .reg .b128 pair;"
                 "  mov.b128 pair, {%1, %2};"
                 "  st.relaxed.sys.global.b128 [%0], pair; }" ::"l"(at),
                 "l"(pair.low), "l"(pair.high)
                 : "memory");
}

TUTTI_INLINE uint64_t tutti_load_acquire(const uint64_t *at)
{
    uint64_t word;
    asm volatile("ld.acquire.sys.global.b64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
    return word;
}

/* Makes the relaxed load that has just read that word an acquire, so that polls need not be. */
TUTTI_INLINE void tutti_acquire(const uint64_t *at)
{
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.acquire.sys;" ::: "memory");
#else
    tutti_load_acquire(at);
#endif
}

TUTTI_INLINE void tutti_store_release(uint64_t *at, uint64_t word)
{
    asm volatile("st.release.sys.global.b64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}

TUTTI_INLINE void tutti_store_release_on_gpu(uint64_t *at, uint64_t word)
{
    asm volatile("st.release.gpu.global.b64 [%0], %1;" ::"l"(at), "l"(word) : "memory");
}

TUTTI_INLINE uint32_t tutti_load_shared(const uint32_t *at)
{
    uint32_t value;
    asm volatile("ld.acquire.cta.shared.b32 %0, [%1];"
                 : "=r"(value)
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(at)))
                 : "memory");
    return value;
}

TUTTI_INLINE void tutti_store_shared(uint32_t *at, uint32_t value)
{
    asm volatile("st.release.cta.shared.b32 [%0], %1;" ::"r"(
                     static_cast<uint32_t>(__cvta_generic_to_shared(at))),
                 "r"(value)
                 : "memory");
}

TUTTI_INLINE void tutti_fence()
{
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

TUTTI_INLINE void tutti_fence_aliases()
{
    asm volatile("fence.proxy.alias;" ::: "memory");
}

TUTTI_INLINE uint64_t tutti_load_settled(const uint64_t *at)
{
    return *at;
}

TUTTI_INLINE void tutti_add(uint64_t *at, uint64_t amount)
{
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(at), "l"(amount) : "memory");
}

/* Returns the value, but hides it from the compiler. What depends on it is then computed again,
 * instead of being kept in registers. */
TUTTI_INLINE uint32_t tutti_rematerialize(uint32_t value)
{
    asm volatile("" : "+r"(value));
    return value;
}

/* If all lanes have one address, ptxas joins their additions, and the warp waits at once for the
 * answer. Adding a zero that seems to depend on the thread keeps it from that. */
TUTTI_INLINE uint64_t tutti_fetch_add(uint64_t *at, uint64_t amount)
{
    uint64_t before;
    at += tutti_rematerialize(threadIdx.x) - threadIdx.x;
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(at), "l"(amount)
                 : "memory");
    return before;
}

TUTTI_INLINE void tutti_set_bits(uint64_t *at, uint64_t bits)
{
    asm volatile("red.relaxed.gpu.global.or.b64 [%0], %1;" ::"l"(at), "l"(bits) : "memory");
}

TUTTI_INLINE uint64_t tutti_exchange(uint64_t *at, uint64_t word)
{
    return atomicExch(reinterpret_cast<unsigned long long *>(at), word);
}

TUTTI_INLINE bool tutti_is_whole_line(const char *at, uint32_t bytes)
{
    return __builtin_expect(bytes == 8 && reinterpret_cast<uintptr_t>(at) % 8 == 0, true);
}

TUTTI_INLINE uint64_t tutti_load_line(const char *at, uint32_t bytes)
{
    __builtin_assume(__isGlobal(at));
    if (tutti_is_whole_line(at, bytes)) {
        return *reinterpret_cast<const uint64_t *>(at);
    }
    uint64_t line = 0;
    TUTTI_FOR_UNROLLED(index, 8) {
        line |= index < bytes ? uint64_t{static_cast<uint8_t>(at[index])} << 8 * index : 0;
    }
    return line;
}

TUTTI_INLINE void tutti_store_line(char *at, uint64_t line, uint32_t bytes)
{
    __builtin_assume(__isGlobal(at));
    if (tutti_is_whole_line(at, bytes)) {
        *reinterpret_cast<uint64_t *>(at) = line;
        return;
    }
    TUTTI_FOR_UNROLLED(index, 8) {
        if (index < bytes) {
            at[index] = static_cast<char>(line >> 8 * index);
        }
    }
}

TUTTI_INLINE uint32_t tutti_load_u32(const char *at, bool is_aligned)
{
    __builtin_assume(__isGlobal(at));
    uint32_t value;
    if (is_aligned) {
        return *reinterpret_cast<const uint32_t *>(at);
    }
    memcpy(&value, at, sizeof value);
    return value;
}

TUTTI_INLINE void tutti_store_u32(char *at, uint32_t value, bool is_aligned)
{
    __builtin_assume(__isGlobal(at));
    if (is_aligned) {
        *reinterpret_cast<uint32_t *>(at) = value;
    } else {
        memcpy(at, &value, sizeof value);
    }
}

/* Adds the offset once. Otherwise the compiler adds it again for each predicated access nearby. */
template <typename Byte> TUTTI_INLINE Byte *tutti_address(Byte *data, int32_t offset)
{
    data += offset;
    asm("" : "+l"(data));
    return data;
}
