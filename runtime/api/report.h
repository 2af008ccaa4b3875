/* How a failure leaves the library: as a status, a line in the log and the last error. Any thread
 * may call. */
#pragma once

#include "base/error.h"

/* Logs a failure and makes it the process's last error. Returns `status`. */
tutti_status tutti_report(tutti_status status, const struct tutti_error *error);

/* The same, for a failure that is found at the edge of the API. */
TUTTI_PRINTF(2) tutti_status tutti_refuse(tutti_status status, const char *format, ...);
