/* Loads NVML's functions. */
#include "base/nvml.h"

#include <string.h>

#include "base/library.h"

tutti_status tutti_nvml_load(struct tutti_nvml *nvml, struct tutti_error *error)
{
#define SYMBOL(function, parameters) {#function, (void *)&nvml->function},
    const struct tutti_symbol symbols[] = {TUTTI_NVML_FUNCTIONS(SYMBOL)};
    return tutti_library_load("libnvidia-ml.so.1", symbols, TUTTI_COUNT(symbols), error);
}

bool tutti_nvml_joins_nodes(const struct tutti_nvml_fabric *fabric)
{
    static const unsigned char none[sizeof fabric->cluster];
    return fabric->state == TUTTI_NVML_FABRIC_COMPLETED && fabric->status == 0 &&
           memcmp(fabric->cluster, none, sizeof none) != 0;
}
