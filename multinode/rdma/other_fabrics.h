/* Fast networks that are neither InfiniBand nor RoCE. Tutti has no transport for them, so a job
 * that could use one runs on TCP. Any thread may call. */
#pragma once

/* The name of one that the machine has or the settings ask for, or NULL. It is also NULL if
 * NCCL_NET asks for sockets. `sysfs` is where that is mounted. No plugin is loaded. */
const char *tutti_other_fabric(const char *sysfs);
