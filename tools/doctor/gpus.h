/*
 * The GPUs that have passed their own checks, and the checks that need them together. check_gpus
 * owns their resources, which last until its process ends.
 */
#pragma once

#include "ipc/memory/segment.h"
#include "tools/doctor/findings.h"

struct gpu {
    int ordinal;
    int has_multicast;
    CUcontext context;
    CUstream stream;
    struct tutti_segment segment; /* one granule, made as a heap is */
    struct tutti_mapping mapping;
};

void check_peers(struct findings *findings, const struct gpu *gpus, int count);
void check_multicast(struct findings *findings, const struct gpu *gpus, int count);
