/* Loads a library at run time, so that Tutti also starts where it is absent. */
#pragma once

#include "base/error.h"

/* An entry point of a library that is loaded at run time, and where to store its address. */
struct tutti_symbol {
    const char *name;
    void *place;
};

TUTTI_MUST_CHECK tutti_status tutti_library_load(const char *file,
                                                 const struct tutti_symbol *symbols, size_t count,
                                                 struct tutti_error *error);

/* The name that a header's macros give to a function, such as cuMemAlloc_v2. */
#define TUTTI_NAME_OF(function) TUTTI_QUOTE(function)
#define TUTTI_QUOTE(text) #text
