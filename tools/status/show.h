#pragma once

#include "tools/status/census.h"

void show_as_text(const struct census *census);
void show_as_json(const struct census *census);
