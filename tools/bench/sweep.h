/* Times each protocol by itself, and finds the settings that are best on this machine. */
#pragma once

#include "tools/bench/options.h"

/* `run` measures the agenda's cases once, with the environment as it then is. */
void sweep(const struct options *options, struct results *results,
           void (*run)(const struct options *options, struct results *results));
