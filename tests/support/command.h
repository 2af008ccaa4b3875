/* Runs other programs from a test. Results are in static buffers, so only one thread of a process
 * may use these functions at a time. */
#pragma once

#include "tests/support/job.h"

/* Runs a shell command, and returns its exit status, or 128 + the signal that ended it. */
TUTTI_PRINTF(1) int command_run(const char *format, ...);

/* What the last command wrote, to standard output and standard error. */
const char *command_output(void);

/* How often the text occurs in it. */
int command_count(const char *text);

#define assert_output_has(text)                                               \
    do {                                                                      \
        if (command_count(text) == 0) {                                       \
            fail_msg("expected \"%s\" in:\n%.3000s", text, command_output()); \
        }                                                                     \
    } while (0)

/* Writes a file in the test's scratch folder, and returns its path until the next call. */
const char *scratch_file(const char *name, const char *contents);

/* A path under the folder of shared inputs, or NULL if it is not there. */
const char *shared_file(const char *name);
