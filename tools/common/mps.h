/* A private CUDA MPS daemon, so that processes run on one GPU at the same time and not in turns. It
 * serves the children of this process, and changes no setting of the GPU. */
#pragma once

void mps_start(void);

/* A client that has been killed can leave it broken. Both do nothing if there is none. */
void mps_restart(void);
void mps_stop(void);
