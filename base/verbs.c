#include "base/verbs.h"

#include "base/system.h"

struct tutti_verbs tutti_verbs;

static struct tutti_error failure;

static void load(void)
{
#define SYMBOL(function) {#function, (void *)&tutti_verbs.function},
    const struct tutti_symbol symbols[] = {TUTTI_VERBS_FUNCTIONS(SYMBOL)};
    failure.status = tutti_library_load("libibverbs.so.1", symbols, TUTTI_COUNT(symbols), &failure);
    if (failure.status == TUTTI_OK) {
        tutti_verbs
            .ibv_fork_init(); /* kernels from 5.12 on need nothing, and it then does nothing */
    }
}

tutti_status tutti_verbs_load(struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *error = failure;
    return failure.status;
}
