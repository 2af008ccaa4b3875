/*
 * The simulated machines, each with 8 GPUs. SIM_MACHINE names one:
 *   hgx      NVSwitch, with multicast
 *   nvlink   NVLinks between all GPUs, and no multicast
 *   pairs    NVLinks between GPUs 0-1, 2-3, 4-5 and 6-7, and no other peer access
 *   pcie     no peer access
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    SIM_GPUS = 8,
    SIM_HOST = -1
};

#define SIM_GPU_NAME "Simulated GPU"
#define SIM_UUID_FORMAT "GPU-51515151-5151-5151-5151-5151515151%02x"

static inline bool sim_machine_is(const char *name)
{
    const char *machine = getenv("SIM_MACHINE");
    return machine != NULL && strcmp(machine, name) == 0;
}

static inline bool sim_has_switch(void)
{
    return sim_machine_is("hgx");
}

static inline bool sim_reaches(int gpu, int peer)
{
    return gpu == peer || sim_has_switch() || sim_machine_is("nvlink") ||
           (sim_machine_is("pairs") && gpu / 2 == peer / 2);
}
