/* How much of the machine's CPUs a process may use. Any thread may call. */
#pragma once

#include <stdint.h>

/* The number of CPUs that the calling thread may run on; 1 if that is unknown. */
int tutti_allowed_cpus(void);

/* A hash of those CPUs. Threads of one machine that may use the same ones get the same. */
uint64_t tutti_allowed_cpus_hash(void);

/* The machine's CPUs, or the whole CPUs of the lowest cgroup quota above this process if those are
 * fewer. `root` is the folder that holds /proc and /sys, and is empty but in tests. */
int tutti_usable_cpus(const char *root);
