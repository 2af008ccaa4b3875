/* Divides a heap among its header, the packet lanes, the send/receive rings and the staging area.
 * Both functions depend on their argument alone, which the caller owns, so any thread may call. */
#pragma once

#include "kernels/abi/dev_comm.h"

/* Fills in the offsets and sizes of the parts, from `ranks` and `heap_bytes`. */
void tutti_plan_heap(struct tutti_dev_comm *dev_comm);

/* A lower bound on `staging_bytes` for any number of ranks. Nodes of different sizes have different
 * staging areas, and must still cut a collective alike. */
uint64_t tutti_plan_least_staging(const struct tutti_dev_comm *dev_comm);
