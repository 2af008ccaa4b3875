/* A few hosts on one machine: network namespaces that the test makes, joined by a switch. The
 * test's process moves into a namespace of its own for good, so nothing can reach the outside. The
 * test's main thread builds them before it forks, and then any thread may enter one. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum {
    NETWORK_HOSTS = 4
};

/* Makes the hosts on its first call. Host n has eth0, with 10.0.0.(n + 1) and fd00::(n + 1).
 * Returns false, having said why, if that is not allowed or there is no ip(8). */
bool network_exists(void);

#define SKIP_WITHOUT_NETWORK() SKIP_UNLESS(network_exists(), "there are no network namespaces")

/* Moves the calling thread. */
void network_enter(int host);

/* Takes a host's cable out of the switch, or puts it back. The host is not told. */
void network_plug(int host, bool plugged);

/* Runs ip(8) on the calling thread's host, with commands that semicolons separate. */
TUTTI_PRINTF(1) bool network_configure(const char *format, ...);
