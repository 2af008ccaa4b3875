/* Finds the NCCL that tutti doctor --full compares Tutti with. */
#pragma once

/* Looks for NCCL where the loader would, and then among Python's packages. `path` has room for
 * PATH_MAX bytes, and stays as it is if there is none. It loads libraries, so call it in a child.
 */
void baseline_find(char *path);
