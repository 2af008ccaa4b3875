/* Refuses calls that a second NCCL in the process has meant for itself. Any thread may call it. */
#pragma once

#include "tutti.h"

/* Fails if the library that holds `call_site` defines `function` too, and the loader has bound its
 * own reference to Tutti's. A call site that passes is remembered, and not examined again. */
tutti_status nccl_guard_caller(const char *name, void (*function)(void), const void *call_site);

/* For use directly inside the exported function of that name. */
#define NCCL_GUARD_CALLER(name) \
    nccl_guard_caller(#name, (void (*)(void))(name), __builtin_return_address(0))
