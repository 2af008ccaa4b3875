/* The algSelection of a call's config. Tutti has none of NCCL's algorithms, so all that a selection
 * decides is whether an NVSwitch may sum. */
#pragma once

#include <stdbool.h>

/* Returns false if the selection is not valid. An empty one allows everything. Any thread may call
 * it. */
bool nccl_parse_selection(const char *selection, bool *allows_nvls);
