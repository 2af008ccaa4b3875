/*
 * Finds variables that are set but that the library does not read, such as misspelt settings. Any
 * thread may call.
 */
#pragma once

#include <stdbool.h>

/* Whether the library or the build reads a variable of that name. */
bool tutti_environment_knows(const char *name);

/* The setting whose name is most like it. */
const char *tutti_environment_nearest(const char *name);

/* Warns of what it cannot read in the configuration files, and of each unknown TUTTI_ name, with
 * the nearest known one. It lists NCCL's unknown names at INFO. */
void tutti_environment_review(void);
