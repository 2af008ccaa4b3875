/* Remarks on the variables that are set but that the library does not read. */
#pragma once

#include <stdbool.h>

/* Whether the library or the build reads a variable of that name. */
bool tutti_environment_knows(const char *name);

/* The setting whose name is most like it. */
const char *tutti_environment_nearest(const char *name);

/* Warns of each unknown TUTTI_ name, with the nearest known one, and lists NCCL's at INFO. */
void tutti_environment_review(void);
