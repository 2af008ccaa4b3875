/* The output of tutti status, on standard output. These functions only read the snapshot. */
#pragma once

#include "tools/status/snapshot.h"

void show_as_text(const struct snapshot *snapshot);
void show_as_json(const struct snapshot *snapshot);
