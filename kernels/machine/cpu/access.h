/* The kinds of access that the CPU's primitives announce to tutti_reach. The host back end ignores
 * them, and a simulated GPU checks and counts them. */
#pragma once

enum tutti_access {
    TUTTI_READ,
    TUTTI_ACQUIRE,
    TUTTI_WRITE,
    TUTTI_RELEASE,
};
