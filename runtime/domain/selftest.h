/* The known-answer test that multicast must pass before it is used. */
#pragma once

#include "base/error.h"

/* Collective. It leaves the same verdict in `fallback` on all ranks, and fails only if the ranks
 * can no longer work together. */
TUTTI_MUST_CHECK tutti_status tutti_selftest_multicast(tutti_comm *comm,
                                                       struct tutti_error *fallback,
                                                       struct tutti_error *error);
