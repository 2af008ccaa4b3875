/* Refuses calls that a second NCCL in the process has meant for itself. */
#pragma once

#include "tutti.h"

/* Fails if the library that holds `call_site` defines `function` too, and the loader has bound its
 * own reference to Tutti's. Each call site is examined once. */
tutti_status nccl_check_caller(const char *name, void (*function)(void), const void *call_site);

/* For use directly inside the exported function of that name. */
#define NCCL_CHECK_CALLER(name) \
    nccl_check_caller(#name, (void (*)(void))(name), __builtin_return_address(0))
