/*
 * Loads a library at run time, so that Tutti also starts where it is absent. A library is never
 * unloaded. Any thread may call.
 */
#pragma once

#include "base/error.h"

/* An entry point of a library that is loaded at run time, and the function pointer that gets its
 * address. */
struct tutti_symbol {
    const char *name;
    void *pointer;
};

/* Fails with a system error if the library is absent, and with a usage error if it lacks a
 * symbol. */
TUTTI_MUST_CHECK tutti_status tutti_library_load(const char *file,
                                                 const struct tutti_symbol *symbols, size_t count,
                                                 struct tutti_error *error);

/* Declares a pointer with the name and type of a function. */
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TUTTI_FUNCTION_POINTER(function) __typeof__(function) *function;

/* The name that a header's macros give to a function, such as cuMemAlloc_v2. */
#define TUTTI_NAME_OF(function) TUTTI_QUOTE(function)
#define TUTTI_QUOTE(text) #text
