/* The all-gather and the vote, written once for a mesh and a rendezvous. */
#include "ipc/sockets/exchange.h"

#include <stdlib.h>

tutti_status tutti_exchange_all_gather(struct tutti_exchange exchange, const void *mine,
                                       size_t bytes, void **all, struct tutti_error *error)
{
    *all = calloc((size_t)exchange.ranks, bytes);
    if (*all == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    tutti_status status = exchange.all_gather(exchange, mine, *all, bytes, error);
    if (status != TUTTI_OK) {
        free(*all);
        *all = NULL;
    }
    return status;
}

/* The texts travel in a second round, and only if there is one: across a large job their table has
 * megabytes. */
tutti_status tutti_exchange_vote(struct tutti_exchange exchange, struct tutti_error *fallback,
                                 struct tutti_error *error)
{
    struct tutti_error mine = {.status = TUTTI_OK};
    bool has_reason = fallback->status != TUTTI_OK;
    void *all;
    TUTTI_TRY(tutti_exchange_all_gather(exchange, &has_reason, sizeof has_reason, &all, error));
    const char *first = memchr(all, true, (size_t)exchange.ranks);
    ptrdiff_t lowest = first != NULL ? first - (const char *)all : -1;
    free(all);
    if (lowest < 0) {
        return TUTTI_OK;
    }
    if (has_reason) {
        tutti_error_set(&mine, fallback->status, "rank %d: %s", exchange.name, fallback->text);
    }
    TUTTI_TRY(tutti_exchange_all_gather(exchange, &mine, sizeof mine, &all, error));
    *fallback = ((const struct tutti_error *)all)[lowest];
    fallback->text[sizeof fallback->text - 1] = '\0';
    free(all);
    return TUTTI_OK;
}
