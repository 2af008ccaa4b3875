/* What the tutti command's subcommands share. Unlike the library, they may exit. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

enum {
    EXIT_USAGE = 2
};

/* Prints "tutti: ..." and exits. */
TUTTI_PRINTF(2) _Noreturn void die(int status, const char *format, ...);

/* For getopt_long's '?' and ':'. */
_Noreturn void die_of_option(const char *command, int result, char **argv);

/* The libnccl.so.2 that was installed beside this program. */
const char *own_nccl_path(void);

void print_json_string(FILE *file, const char *text);

/* A private CUDA MPS daemon, so that processes run on one GPU at the same time and not in turns. It
 * serves the children of this process, and changes no setting of the GPU. */
void mps_start(void);
void mps_stop(void);
