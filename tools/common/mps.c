/* Starts and stops the private MPS daemon, through nvidia-cuda-mps-control. */
#include "tools/common/mps.h"

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/common/support.h"

#define PATTERN "/tmp/tutti-mps-XXXXXX" /* short, since it holds Unix sockets */

static char folder[sizeof PATTERN];
static char *visible_gpus;
static pid_t owner;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void start_daemon(void)
{
    memcpy(folder, PATTERN, sizeof folder);
    if (mkdtemp(folder) == NULL) {
        die(EXIT_FAILURE, "cannot make a folder for MPS in /tmp: %m");
    }
    setenv("CUDA_MPS_PIPE_DIRECTORY", folder, 1);
    setenv("CUDA_MPS_LOG_DIRECTORY", folder, 1);
    if (visible_gpus != NULL) {
        setenv("CUDA_VISIBLE_DEVICES", visible_gpus, 1);
    }
    if (system("nvidia-cuda-mps-control -d >&2") != 0) {
        nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
        die(EXIT_FAILURE, "cannot start MPS: nvidia-cuda-mps-control, which comes with the NVIDIA "
                          "driver, must be on PATH");
    }
    unsetenv("CUDA_VISIBLE_DEVICES"); /* its clients see just the daemon's GPUs, numbered from 0 */
    owner = getpid();
}

void mps_start(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    visible_gpus = visible != NULL ? strdup(visible) : NULL;
    start_daemon();
    atexit(mps_stop);
}

void mps_restart(void)
{
    if (owner == getpid()) {
        mps_stop();
        start_daemon();
    }
}

void mps_stop(void)
{
    if (owner != getpid()) {
        return;
    }
    owner = 0;
    if (system("echo quit -t 10 | timeout 20 nvidia-cuda-mps-control >&2") != 0) {
        fprintf(stderr, "tutti: the MPS daemon in %s did not stop\n", folder);
        return;
    }
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}
