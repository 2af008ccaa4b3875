/* Who holds up whom. */
#pragma once

#include "tools/status/snapshot.h"

/* Calls `tell` with each finding, and at least once. The kinds are "failed", "late", "deadlock",
 * "opposite_orders" and "running". */
void verdict_give(const struct snapshot *snapshot,
                  void (*tell)(void *context, const char *kind, const char *text), void *context);
