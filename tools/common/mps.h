/* A private CUDA MPS daemon, so that processes run on one GPU at the same time and not in turns. It
 * serves the children of this process, and changes no setting of the GPU. The process that starts
 * the daemon owns it, and stops it at exit. Call these functions from one thread. */
#pragma once

void mps_start(void);

/* Both do nothing unless this process owns a daemon. Restart it after killing a client, which can
 * leave it broken. */
void mps_restart(void);
void mps_stop(void);
