/* The life of file descriptors. */
#pragma once

/* Raises the soft limit on descriptors to the hard one, as programs written for NCCL expect. */
void tutti_raise_descriptor_limit(void);

/* Has a forked child close the descriptor, which would hide its parent's death from the peers.
 * Only tutti_close may close it. Returns the descriptor, which may be -1. */
int tutti_keep_from_children(int descriptor);

/* Closes a descriptor unless it is -1, and sets it to -1. */
void tutti_close(int *descriptor);
