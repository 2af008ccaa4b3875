/* Keeps a cause that every communicator meets from filling the log. Any thread may call. */
#pragma once

#include "base/log.h"

/* TUTTI_LOG_WARN the first time that this process has that consequence of that cause, and later
 * TUTTI_LOG_INFO. Causes that differ only in their numbers, such as ranks, count as one. */
enum tutti_log_level tutti_warn_once(const char *consequence, const char *cause);
