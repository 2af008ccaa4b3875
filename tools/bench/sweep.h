/* Times each protocol by itself, and finds the settings that are best on this machine. Only the
 * parent process calls it, since it changes the environment that the ranks inherit. */
#pragma once

#include "tools/bench/options.h"

/* `run` measures the cases of `options` once, with the current environment. */
void sweep(const struct options *options, struct results *results,
           void (*run)(const struct options *options, struct results *results));
