/* Every way that data can take through a machine, and how a job is made to take it. */
#pragma once

#include <stdbool.h>

#include "tutti.h"

enum {
    PATHS = 14
};

enum buffers {
    ORDINARY,
    PINNED,
    SHAREABLE_WINDOWS,
    ORDINARY_WINDOWS,
};

struct path {
    const char *name;
    const char *settings[3]; /* "NAME=value" */
    enum buffers buffers;
    bool needs_gpu;
    bool needs_previous; /* to have passed */
    bool spans_nodes;
    bool overlaps;

    /* It was taken if that protocol has run, and if the property is above 0. */
    tutti_protocol protocol;
    tutti_property proof; /* TUTTI_RANK for none */

    const char *fallback; /* in the warning of a library that has tried it, and given it up */
    const char *off;      /* the setting that avoids it; "" if there is none */
};

extern const struct path paths[PATHS];
