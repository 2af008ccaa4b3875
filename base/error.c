/* Formats errors, and decodes those that peers send. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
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
    } else if (cause == ENOMEM && getrlimit(RLIMIT_AS, &limit) == 0 &&
               limit.rlim_cur != RLIM_INFINITY) {
        snprintf(advice, sizeof advice, " (the limit on memory, ulimit -v, is %llu KiB)",
                 (unsigned long long)limit.rlim_cur >> 10);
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

void tutti_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, capacity - used, format, arguments);
    va_end(arguments);
}

void tutti_error_parse(struct tutti_error *error, const void *bytes, size_t count)
{
    uint32_t status = 0;
    if (count < sizeof status) {
        tutti_error_set(error, TUTTI_ERROR_REMOTE, "a peer failed");
        return;
    }
    memcpy(&status, bytes, sizeof status);
    bool shared = status == TUTTI_ERROR_USAGE || status == TUTTI_ERROR_TIMEOUT;
    tutti_error_set(error, shared ? (tutti_status)status : TUTTI_ERROR_REMOTE, "%.*s",
                    (int)(count - sizeof status), (const char *)bytes + sizeof status);
}
