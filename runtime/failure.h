/* Puts what a failed kernel left in the mailbox into words. */
#pragma once

#include "ipc/mesh.h"
#include "kernels/layout.h"

/* TUTTI_OK if no kernel has failed. It makes no driver call. */
TUTTI_MUST_CHECK tutti_status tutti_failure_read(const struct tutti_world *world,
                                                 struct tutti_mesh *mesh, uint64_t first_sequence,
                                                 struct tutti_error *error);
