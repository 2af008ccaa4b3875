/* Loads libibverbs once, or the library that NCCL_IBVERBS_LIB names. */
#include "base/verbs.h"

#include <pthread.h>

#include "base/log.h"
#include "base/settings.h"

struct tutti_verbs tutti_verbs;

static struct tutti_error failure;

/* Kernels from 5.12 on need nothing, and the protection would burden the program's own use of
 * verbs. Only rdma-core 35 and later can tell. */
static void protect_from_forks(const char *file)
{
    const int unneeded = 2; /* IBV_FORK_UNNEEDED */
    int (*fork_status)(void) = NULL;
    const struct tutti_symbol symbol = {"ibv_is_fork_initialized", (void *)&fork_status};
    struct tutti_error ignored;
    if (tutti_library_load(file, &symbol, 1, &ignored) != TUTTI_OK || fork_status() != unneeded) {
        tutti_verbs.ibv_fork_init();
    }
}

static void load(void)
{
#define SYMBOL(function) {#function, (void *)&tutti_verbs.function},
    const struct tutti_symbol symbols[] = {TUTTI_VERBS_FUNCTIONS(SYMBOL)};
    const char *file = tutti_setting_text(TUTTI_SET_RDMA_LIBRARY);
    if (file != NULL &&
        tutti_library_load(file, symbols, TUTTI_COUNT(symbols), &failure) != TUTTI_OK) {
        tutti_log(TUTTI_LOG_WARN, "NCCL_IBVERBS_LIB is ignored: %s", failure.text);
        file = NULL;
    }
    if (file == NULL) {
        file = "libibverbs.so.1";
        failure.status = tutti_library_load(file, symbols, TUTTI_COUNT(symbols), &failure);
    }
    if (failure.status == TUTTI_OK) {
        protect_from_forks(file);
    }
}

tutti_status tutti_verbs_load(struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *error = failure;
    return failure.status;
}
