/* Loads NVML's functions. */
#include "base/nvml.h"

#include "base/library.h"

tutti_status tutti_nvml_load(struct tutti_nvml *nvml, struct tutti_error *error)
{
#define SYMBOL(function, parameters) {#function, (void *)&nvml->function},
    const struct tutti_symbol symbols[] = {TUTTI_NVML_FUNCTIONS(SYMBOL)};
    return tutti_library_load("libnvidia-ml.so.1", symbols, TUTTI_COUNT(symbols), error);
}
