#include "tools/cli/support.h"

#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void die(int status, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "tutti: %s\n", text);
    exit(status);
}

void die_of_option(const char *command, int result, char **argv)
{
    die(EXIT_USAGE, "%s %s; see tutti %s --help", argv[optind - 1],
        result == ':' ? "needs a value" : "is not an option", command);
}

const char *own_nccl_path(void)
{
    static char path[PATH_MAX + 32];
    if (realpath("/proc/self/exe", path) == NULL) {
        die(EXIT_FAILURE, "cannot find this program's folder: %m");
    }
    for (int level = 0; level < 2 && strrchr(path, '/') != NULL; level++) {
        *strrchr(path, '/') = '\0';
    }
    snprintf(path + strlen(path), 32, "/lib/libnccl.so.2");
    if (access(path, R_OK) != 0) {
        die(EXIT_FAILURE, "cannot read %s: %m. Keep bin/ and lib/ side by side.", path);
    }
    return path;
}

void print_json_string(FILE *file, const char *text)
{
    fputc('"', file);
    for (; *text != '\0'; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ') {
            fprintf(file, "\\u%04x", *text);
        } else {
            fputc(*text, file);
        }
    }
    fputc('"', file);
}
