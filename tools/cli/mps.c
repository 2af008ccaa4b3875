#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/support.h"

static char folder[] = "/tmp/tutti-mps-XXXXXX"; /* short, since it holds Unix sockets */
static pid_t owner;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void mps_start(void)
{
    if (mkdtemp(folder) == NULL) {
        die(EXIT_FAILURE, "cannot make a folder for MPS in /tmp: %m");
    }
    setenv("CUDA_MPS_PIPE_DIRECTORY", folder, 1);
    setenv("CUDA_MPS_LOG_DIRECTORY", folder, 1);
    if (system("nvidia-cuda-mps-control -d >&2") != 0) {
        nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
        die(EXIT_FAILURE, "cannot start MPS: nvidia-cuda-mps-control, which comes with the NVIDIA "
                          "driver, must be on PATH");
    }
    owner = getpid();
    atexit(mps_stop);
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
