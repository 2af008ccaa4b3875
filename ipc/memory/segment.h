/*
 * A segment is memory that can be handed to a peer as a descriptor: a cuMem allocation on a GPU, or
 * host memory. A mapping is a range of addresses that segments are mapped into.
 *
 * The caller owns both. They start zeroed, and releasing one undoes as much of it as was made. Any
 * thread may call, with a current context for GPU memory.
 */
#pragma once

#include "base/cuda.h"
#include "base/shared_memory.h"

enum {
    TUTTI_HOST = -1 /* in place of a CUDA device */
};

struct tutti_segment {
    size_t bytes; /* 0 if there is none */
    int device;
    struct tutti_shared_memory shared;   /* on the host */
    CUmemGenericAllocationHandle handle; /* on a GPU */
};

/* Equal parts in one range of addresses, so that a rank's number gives its part. */
struct tutti_mapping {
    char *base;
    size_t part_bytes;
    uint32_t parts;
    uint32_t mapped; /* a bit for each part */
    int device;
};

/* What the size and the address of a segment must be multiples of. */
TUTTI_MUST_CHECK tutti_status tutti_segment_granularity(int device, size_t *bytes,
                                                        struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_segment_create(struct tutti_segment *segment, int device,
                                                   size_t bytes, struct tutti_error *error);

/* Takes a reference to the cuMem allocation that is mapped around a GPU address. */
TUTTI_MUST_CHECK tutti_status tutti_segment_retain(struct tutti_segment *segment, int device,
                                                   const char *address, char **start,
                                                   struct tutti_error *error);

/* The caller closes the descriptor. */
TUTTI_MUST_CHECK tutti_status tutti_segment_export(const struct tutti_segment *segment,
                                                   int *descriptor, struct tutti_error *error);

/* `device` is any GPU if the memory is on one. The caller keeps its descriptor. */
TUTTI_MUST_CHECK tutti_status tutti_segment_import(struct tutti_segment *segment, int device,
                                                   size_t bytes, int descriptor,
                                                   struct tutti_error *error);

/* The memory lives on while it is mapped, here or in a peer. */
void tutti_segment_release(struct tutti_segment *segment);

/* Maps a whole segment into reserved addresses. A GPU must then be granted access to them. */
TUTTI_MUST_CHECK tutti_status tutti_segment_map(const struct tutti_segment *segment, char *at,
                                                struct tutti_error *error);

/* Both take one or more whole segments that are mapped side by side. The addresses stay reserved.
 */
TUTTI_MUST_CHECK tutti_status tutti_grant_access(char *start, size_t bytes, int device,
                                                 struct tutti_error *error);
void tutti_unmap(char *start, size_t bytes, int device);

TUTTI_MUST_CHECK tutti_status tutti_mapping_reserve(struct tutti_mapping *mapping, int device,
                                                    uint32_t parts, size_t part_bytes,
                                                    struct tutti_error *error);

/* Maps a segment as that part. Once all parts are there, the mapping's device may use them. */
TUTTI_MUST_CHECK tutti_status tutti_mapping_place(struct tutti_mapping *mapping, uint32_t part,
                                                  const struct tutti_segment *segment,
                                                  struct tutti_error *error);

/* The same, for a peer's descriptor. */
TUTTI_MUST_CHECK tutti_status tutti_mapping_import(struct tutti_mapping *mapping, uint32_t part,
                                                   int descriptor, struct tutti_error *error);

/* Unmaps all parts, and keeps the addresses. */
void tutti_mapping_clear(struct tutti_mapping *mapping);

void tutti_mapping_release(struct tutti_mapping *mapping);

/* A new segment, mapped by itself. Where the GPU allows, other libraries can register it with a NIC
 * or export it to a fabric. */
TUTTI_MUST_CHECK tutti_status tutti_segment_allocate(struct tutti_segment *segment,
                                                     struct tutti_mapping *mapping, int device,
                                                     size_t bytes, struct tutti_error *error);
