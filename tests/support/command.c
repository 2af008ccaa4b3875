/* Shell commands and scratch files for tests. */
#include "tests/support/command.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char output[1 << 20];

int command_run(const char *format, ...)
{
    char line[8192] = "exec 2>&1; ";
    size_t used = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);
    FILE *pipe = popen(line, "r");
    if (pipe == NULL) {
        return -1;
    }
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    int status = pclose(pipe);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

const char *command_output(void)
{
    return output;
}

int command_count(const char *text)
{
    return count_in(output, text);
}

const char *scratch_file(const char *name, const char *contents)
{
    static char path[PATH_MAX];
    const char *folder = getenv("TEST_TMPDIR");
    snprintf(path, sizeof path, "%s/%s", folder != NULL ? folder : "/tmp", name);
    FILE *file = fopen(path, "w");
    CHECK(file != NULL);
    fputs(contents, file);
    fclose(file);
    return path;
}

const char *shared_file(const char *name)
{
    static char path[PATH_MAX];
    const char *folder = getenv("TEST_SHARED");
    snprintf(path, sizeof path, "%s/%s", folder != NULL ? folder : "../shared", name);
    return access(path, R_OK) == 0 ? path : NULL;
}
