/* Times each protocol by itself, and finds the settings that are best on this machine. */
#pragma once

#include "tools/bench/agenda.h"

/* `run` measures the agenda's cases once, with the environment as it then is. */
void sweep(const struct agenda *agenda, struct board *board,
           void (*run)(const struct agenda *agenda, struct board *board));
