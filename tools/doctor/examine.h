/* Runs all the checks side by side, each in a process of its own. */
#pragma once

#include "tools/doctor/findings.h"

/* Adds their findings, in a fixed order. A check that crashes, or has not ended after that many
 * seconds, is a problem. The caller must not have started CUDA, which does not survive a fork. */
void examine_machine(struct findings *findings, int seconds);
