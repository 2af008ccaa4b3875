/* Gives a domain's heaps back to the GPU, and restores them at the same addresses. The thread that
 * uses the mesh calls, on an entered device. */
#pragma once

#include "runtime/domain/domain.h"

/* Both are collective. If a rank cannot do its part, all get that in `fallback` and stay as they
 * were. They fail only if the mesh does. */
TUTTI_MUST_CHECK tutti_status tutti_domain_suspend(struct tutti_domain *domain,
                                                   struct tutti_error *fallback,
                                                   struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_domain_resume(struct tutti_domain *domain,
                                                  struct tutti_error *fallback,
                                                  struct tutti_error *error);

/* The GPU memory that a suspend gives back, or has given. */
static inline size_t tutti_suspendable_bytes(const struct tutti_domain *domain)
{
    return tutti_heaps_are_on_host(domain) || domain->lone_heap != NULL
               ? 0
               : domain->heaps.all.part_bytes;
}
