/* The CPU's arithmetic, which gives the same bits as the GPU's but for the payload of a NaN. It
 * keeps no state, so any thread may call. */
#pragma once

#include "kernels/abi/types.h"

/* Reduces `count` sources in order. The target may be one of them. Returns false if it is an
 * average whose plain sum was out of range somewhere. */
bool tutti_cpu_reduce(void *target, const void *const *sources, uint32_t count, size_t bytes,
                      struct tutti_reduction reduction);
