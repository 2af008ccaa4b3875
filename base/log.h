/* Lines on standard error, or in the file that a setting names. Any thread may log. */
#pragma once

#include "base/error.h"

enum tutti_log_level {
    TUTTI_LOG_WARN,
    TUTTI_LOG_VERSION,
    TUTTI_LOG_INFO,
};

TUTTI_PRINTF(2) void tutti_log(enum tutti_log_level level, const char *format, ...);
