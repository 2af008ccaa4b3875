/*
 * Fills in a machine's description from a file, hwloc and NVML. The caller owns the description,
 * which holds no pointers. Any thread may call.
 */
#pragma once

#include "topology/machine.h"

/* This machine, by `file` if that is not NULL, by hwloc and by NVML. A file of hwloc's replaces
 * hwloc's discovery, and one of NCCL's only overrides it. A library that is missing leaves its part
 * of the description empty, and for hwloc a warning says so. */
TUTTI_MUST_CHECK tutti_status tutti_machine_discover(struct tutti_machine *machine,
                                                     const char *file, struct tutti_error *error);

/* The machine that a file describes, in hwloc's XML or NCCL's. */
TUTTI_MUST_CHECK tutti_status tutti_machine_read(struct tutti_machine *machine, const char *file,
                                                 struct tutti_error *error);

/* This machine by hwloc alone. It fails if hwloc is missing. */
TUTTI_MUST_CHECK tutti_status tutti_machine_read_hwloc(struct tutti_machine *machine,
                                                       struct tutti_error *error);
