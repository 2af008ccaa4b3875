/* What the tutti command's subcommands share. Unlike the library, they may exit. The command has
 * one thread, and these functions rely on that. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

enum {
    EXIT_USAGE = 2
};

/* Prints "tutti: ..." and exits. */
TUTTI_PRINTF(2) _Noreturn void die(int status, const char *format, ...);

/* Reports a bad option and exits. `result` is the '?' or ':' that getopt_long returned. */
_Noreturn void die_of_option(const char *command, int result, char **argv);

/* The folder above this program's, and the libnccl.so.2 there. Each is in a static buffer. */
const char *own_prefix(void);
const char *own_nccl_path(void);

/* Parses an option's whole number, which may end in K, M or G. Exits if it is out of range. */
int64_t parse_amount(const char *option, const char *text, int64_t least, int64_t most);

/* Zeroed memory that processes forked later share. It is never freed. */
void *allocate_shared(size_t bytes);

/* Returns false if the child has not ended by `deadline`, on the clock of tutti_seconds. `status`
 * may be NULL. */
bool await_child(pid_t process, double deadline, int *status);

/* Copies a string, and writes each byte that is not printable ASCII as \xNN. */
void copy_printable(char *to, size_t capacity, const char *from);

void print_json_string(FILE *file, const char *text);

/* Prints `, "name": "text"`, with null for an empty text. */
void print_json_field(FILE *file, const char *name, const char *text);
