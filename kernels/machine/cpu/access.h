/* What the CPU's primitives are about to do at an address. A simulated machine checks and counts.
 */
#pragma once

#include "kernels/abi/courier.h"

enum tutti_access {
    TUTTI_READ,
    TUTTI_ACQUIRE,
    TUTTI_WRITE,
    TUTTI_RELEASE,
};
