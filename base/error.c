#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

void tutti_error_set(struct tutti_error *error, tutti_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->status = status;
}

void tutti_error_set_errno(struct tutti_error *error, const char *format, ...)
{
    int cause = errno;
    char doing[sizeof error->text];
    char meaning[128];
    char advice[96] = "";
    struct rlimit limit;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doing, sizeof doing, format, arguments);
    va_end(arguments);
    if ((cause == EMFILE || cause == ETOOMANYREFS) && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        snprintf(advice, sizeof advice, " (the limit on descriptors, ulimit -n, is %llu)",
                 (unsigned long long)limit.rlim_cur);
    }
    tutti_error_set(error, TUTTI_ERROR_SYSTEM, "%s: %s%s", doing,
                    strerror_r(cause, meaning, sizeof meaning), advice);
}

void tutti_error_set_memlock(struct tutti_error *error, const char *whom, size_t bytes)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    char allowed[32] = "unlimited";
    int cause = errno;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        snprintf(allowed, sizeof allowed, "%llu KiB", (unsigned long long)limit.rlim_cur >> 10);
    }
    errno = cause;
    tutti_error_set_errno(error, "pinning %zu KiB for %s (the limit, ulimit -l, is %s)",
                          bytes >> 10, whom, allowed);
}

tutti_status tutti_error_explain(struct tutti_error *error, const char *format, ...)
{
    struct tutti_error cause = *error;
    char context[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    tutti_error_set(error, cause.status, "%s: %s", context, cause.text);
    return cause.status;
}
