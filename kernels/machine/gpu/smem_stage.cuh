/*
 * How warp tiles of any length pass through a warp's stage (async_copy.cuh), from and to any
 * address, with a row for each source.
 *
 * Narrow accesses are slow, and no byte outside a tile may be touched. So a tile moves as aligned
 * vectors, but for its edges: the vectors in which it starts and ends, which go byte by byte. In
 * the stage it keeps the skew that it had in global memory, and it is shifted when it is read.
 */
#pragma once

#include "kernels/machine/gpu/stream.cuh"

/* There are spare vectors for 16 full rows. More rows are half as long. */
TUTTI_INLINE uint32_t tutti_row_bytes(uint32_t sources)
{
    return tutti_warp_tile_bytes(sources) >> (sources > 16);
}

TUTTI_INLINE uint32_t tutti_row_stride(uint32_t sources)
{
    return tutti_row_bytes(sources) / TUTTI_VECTOR_BYTES + 1;
}

/* How many bytes the address lies past an aligned vector. */
TUTTI_INLINE uint32_t tutti_skew(const char *data)
{
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(data)) % TUTTI_VECTOR_BYTES;
}

TUTTI_INLINE bool tutti_has_edges(const char *data, uint32_t bytes)
{
    return (tutti_skew(data) | bytes % TUTTI_VECTOR_BYTES) != 0;
}

/* Whether a whole vector at that offset lies inside the tile. Offsets are unsigned, so those before
 * the tile's start count as past its end. */
TUTTI_INLINE bool tutti_holds_vector(uint32_t bytes, uint32_t offset)
{
    return offset < bytes - min(bytes, TUTTI_VECTOR_BYTES - 1);
}

/* Where one of the 32 bytes of a tile's two edges lies, from the start of the first edge. */
TUTTI_INLINE uint32_t tutti_edge_byte(const char *data, uint32_t bytes, uint32_t index)
{
    constexpr uint32_t size = TUTTI_VECTOR_BYTES;
    return (index < size ? 0 : (tutti_skew(data) + bytes) / size * size) + index % size;
}

/* A warp loads in quarters, each as wide as a cache line. The quarters work on different rows, or
 * on different parts of one row. */
constexpr uint32_t tutti_quarter_lanes = 8;
constexpr uint32_t tutti_quarters = TUTTI_LANES / tutti_quarter_lanes;

/* A quarter loads a run of up to four cache lines at a time. A stage holds 8 whole runs. */
TUTTI_INLINE void tutti_smem_load_vectors(const tutti_tile_addresses *addresses, uint32_t sources,
                                          uint32_t start, uint32_t bytes)
{
    constexpr uint32_t run_vectors = 4 * tutti_quarter_lanes;
    uint32_t row_bits = tutti_log2_ceiling(sources);
    uint32_t run_bits = 3 - min(row_bits, 3U);
    TUTTI_ROLLED for (uint32_t run = threadIdx.x / tutti_quarter_lanes % tutti_quarters;
                      run < sources << run_bits; run += tutti_quarters)
    {
        uint32_t row = run >> run_bits;
        uint32_t vector =
            (run - (row << run_bits)) * run_vectors + threadIdx.x % tutti_quarter_lanes;
        const char *source = addresses->sources[row] + start;
        uint32_t offset = vector * TUTTI_VECTOR_BYTES - tutti_skew(source);
        const char *from = tutti_address(source, offset);
        uint4 *to = tutti_first_row() + row * tutti_row_stride(sources) + vector;
        TUTTI_UNROLLED for (uint32_t at = 0; at < run_vectors; at += tutti_quarter_lanes)
        {
            if (tutti_holds_vector(bytes, offset + at * TUTTI_VECTOR_BYTES)) {
                tutti_smem_load_vector(to + at, from + at * TUTTI_VECTOR_BYTES);
            }
        }
    }
}

/* `rows` has a bit for each source with edges. A quarter takes every fourth row, and a lane one
 * word. An edge that is a whole vector is loaded twice, in either order, with the same bytes. */
TUTTI_INLINE void tutti_smem_load_edges(const tutti_tile_addresses *addresses, uint32_t sources,
                                        uint32_t rows, uint32_t start, uint32_t bytes)
{
    TUTTI_ROLLED for (rows &= 0x11111111U << threadIdx.x / tutti_quarter_lanes % tutti_quarters;
                      rows != 0; rows &= rows - 1)
    {
        uint32_t row = __ffs(rows) - 1;
        const char *source = addresses->sources[row] + start;
        uint32_t edge = tutti_edge_byte(source, bytes, threadIdx.x % tutti_quarter_lanes * 4);
        uint32_t offset = edge - tutti_skew(source);
        auto from = reinterpret_cast<const uint8_t *>(tutti_address(source, offset));
        uint32_t word = 0;
        TUTTI_FOR_UNROLLED(at, 4) {
            word |= uint32_t(offset + at < bytes ? __ldcs(from + at) : 0) << 8 * at;
        }
        reinterpret_cast<uint32_t *>(tutti_first_row() +
                                     row * tutti_row_stride(sources))[edge / 4] = word;
    }
}

/* The vector that starts `shift` bytes into the first of two. */
TUTTI_INLINE uint4 tutti_shift_vectors(const uint4 *two, uint32_t shift)
{
    uint4 low = two[0], high = two[1];
    uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    TUTTI_FOR_UNROLLED(index, 6) {
        words[index] = shift & 8 ? words[index + 2] : words[index];
    }
    TUTTI_FOR_UNROLLED(index, 5) {
        words[index] = shift & 4 ? words[index + 1] : words[index];
    }
    uint32_t bits = shift % 4 * 8;
    return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
            __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], words[4], bits)};
}

/* Shifts the data of each row that has a bit in `ragged` to the start of that row. A lane takes
 * `batch` vectors at a time. */
template <uint32_t batch>
TUTTI_INLINE void tutti_align_rows(const tutti_tile_addresses *addresses, uint32_t ragged,
                                   uint32_t stride)
{
    TUTTI_ROLLED for (; ragged != 0; ragged &= ragged - 1)
    {
        uint32_t skew = tutti_skew(addresses->sources[__ffs(ragged) - 1]);
        uint4 *row = tutti_first_row() + (__ffs(ragged) - 1) * stride;
        TUTTI_ROLLED for (uint32_t first = 0; first < stride - 1; first += batch * TUTTI_LANES)
        {
            uint4 *mine = row + min(first + threadIdx.x % TUTTI_LANES, stride - 2);
            uint4 vectors[batch];
            TUTTI_FOR_UNROLLED(at, batch) {
                vectors[at] = tutti_shift_vectors(mine + at * TUTTI_LANES, skew);
            }
            __syncwarp();
            TUTTI_FOR_UNROLLED(at, batch) {
                mine[at * TUTTI_LANES] = vectors[at];
            }
        }
    }
    __syncwarp();
}

/* Stores the aligned vectors of a warp tile, which `read` gets from the stage. */
template <typename Read>
TUTTI_INLINE void tutti_smem_store_vectors(char *target, uint32_t bytes, bool is_users, Read read)
{
    constexpr uint32_t batch = 2;
    uint32_t vector = threadIdx.x % TUTTI_LANES;
    uint32_t offset = vector * TUTTI_VECTOR_BYTES - tutti_skew(target);
    TUTTI_ROLLED for (int32_t left = bytes; left > 0; left -= batch * tutti_warp_bytes)
    {
        char *to = tutti_address(target, offset);
        uint4 vectors[batch];
        TUTTI_FOR_UNROLLED(at, batch) {
            vectors[at] = read(vector + at * TUTTI_LANES);
        }
        auto store = [&](bool evicts) {
            TUTTI_FOR_UNROLLED(at, batch) {
                if (tutti_holds_vector(bytes, offset + at * tutti_warp_bytes)) {
                    tutti_store_vector(to + at * tutti_warp_bytes, vectors[at], evicts);
                }
            }
        };
        is_users ? store(true) : store(false);
        vector += batch * TUTTI_LANES;
        offset += batch * tutti_warp_bytes;
    }
}

/* Stores the warp tile that lies `skew` bytes into the first row. */
TUTTI_INLINE void tutti_smem_store(char *target, uint32_t skew, uint32_t bytes, bool is_users)
{
    const uint4 *row = tutti_first_row();
    int32_t shift = skew - tutti_skew(target);
    if (shift == 0) {
        tutti_smem_store_vectors(target, bytes, is_users, [&](uint32_t at) { return row[at]; });
    } else {
        tutti_smem_store_vectors(target, bytes, is_users, [&](uint32_t at) {
            return tutti_shift_vectors(row + (shift >> 4) + at, shift);
        });
    }
    if (tutti_has_edges(target, bytes)) {
        uint32_t offset =
            tutti_edge_byte(target, bytes, threadIdx.x % TUTTI_LANES) - tutti_skew(target);
        if (offset < bytes) { /* a write-back store would fetch the rest of its sector */
            __stcs(target + offset, reinterpret_cast<const char *>(row)[skew + offset]);
        }
    }
}
