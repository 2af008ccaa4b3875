/*
 * File descriptors: their limit, and what becomes of them in a forked child. Any thread may call.
 */
#pragma once

/* Raises the soft limit on descriptors to the hard one, as programs written for NCCL expect. */
void tutti_raise_descriptor_limit(void);

/* Occupies those of descriptors 0, 1 and 2 that are closed. A socket or a memory file would
 * otherwise get that number, and with it whatever the program prints. */
void tutti_fill_standard_descriptors(void);

/* Makes a forked child close the descriptor, since its copy would hide its parent's death from the
 * peers. Only tutti_close may close it. Returns the number that it has from now on, which may be
 * -1. */
int tutti_keep_from_children(int descriptor);

/* Closes a descriptor unless it is -1, and sets it to -1. Closing an open descriptor leaves errno
 * alone. */
void tutti_close(int *descriptor);
