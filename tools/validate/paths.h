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

/* What a machine must have to offer a path. */
enum need {
    NOTHING,
    PEER_ACCESS,
    MULTICAST,
    RDMA
};

struct path {
    const char *name;
    const char *settings[3]; /* "NAME=value" */
    enum buffers buffers;
    bool needs_gpu;
    bool needs_previous; /* to have passed */
    bool spans_nodes;
    bool overlaps;
    enum need need;
    tutti_protocol protocol; /* that must be seen to run */

    const char *fallback; /* in the warning of a library that has tried it, and given it up */
    bool may_fall_back;   /* since it is off by default, and few machines have all that it needs */
    const char *off;      /* the setting that avoids it; "" if there is none */
};

extern const struct path paths[PATHS];
