/* Logs failures, and keeps the process's last error. */
#include "runtime/api/report.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"

/* A reader may still hold an earlier text, so each new one goes to the next slot. */
static struct tutti_error recent[64];
static atomic_uint reports;
static const char *_Atomic last = "";

/* A sticky error is reported at every poll and every call, but logged once. */
static bool is_repeat(const char *text)
{
    static _Atomic uint64_t logged[1024]; /* a hash table of the texts */
    uint64_t hash = tutti_hash(0, text, strlen(text));
    return atomic_exchange(&logged[hash % TUTTI_COUNT(logged)], hash) == hash;
}

tutti_status tutti_report(tutti_status status, const struct tutti_error *error)
{
    if (status != TUTTI_OK && status != TUTTI_IN_PROGRESS) {
        struct tutti_error *place = &recent[reports++ % TUTTI_COUNT(recent)];
        *place = *error;
        last = place->text;
        if (!is_repeat(error->text)) {
            tutti_log(TUTTI_LOG_WARN, "%s", error->text);
        }
    }
    return status;
}

tutti_status tutti_refuse(tutti_status status, const char *format, ...)
{
    struct tutti_error error = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.text, sizeof error.text, format, arguments);
    va_end(arguments);
    return tutti_report(status, &error);
}

void tutti_warn(const char *text)
{
    if (text != NULL && !is_repeat(text)) {
        tutti_log(TUTTI_LOG_WARN, "%s", text);
    }
}

const char *tutti_last_error(void)
{
    return last;
}

const char *tutti_status_name(tutti_status status)
{
    static const char *const names[] = {
        [TUTTI_OK] = "no error",
        [TUTTI_ERROR_CUDA] = "CUDA error",
        [TUTTI_ERROR_SYSTEM] = "system error",
        [TUTTI_ERROR_INTERNAL] = "internal error",
        [TUTTI_ERROR_ARGUMENT] = "invalid argument",
        [TUTTI_ERROR_USAGE] = "invalid usage",
        [TUTTI_ERROR_REMOTE] = "another rank failed or is gone",
        [TUTTI_IN_PROGRESS] = "in progress",
        [TUTTI_ERROR_TIMEOUT] = "timed out",
    };
    return (size_t)status < TUTTI_COUNT(names) ? names[status] : "unknown status";
}

const char *tutti_version(void)
{
    return TUTTI_VERSION;
}
