/* Iterates over a set of ranks, and prints it as ranges. */
#include "base/ranks.h"

#include <unistd.h>

#include "base/error.h"

struct tutti_process tutti_this_process(void)
{
    struct tutti_process process = {.pid = getpid()};
    gethostname(process.host, sizeof process.host - 1);
    return process;
}

int tutti_ranks_next(const struct tutti_ranks *ranks, int rank)
{
    while (rank < TUTTI_MAX_RANKS && !tutti_ranks_have(ranks, rank)) {
        rank = ranks->bits[rank / 64] == 0 ? rank / 64 * 64 + 64 : rank + 1;
    }
    return rank < TUTTI_MAX_RANKS ? rank : -1;
}

void tutti_ranks_describe(const struct tutti_ranks *ranks, char *text, size_t capacity)
{
    text[0] = '\0';
    TUTTI_FOR_RANKS(rank, ranks) {
        tutti_append(text, capacity, "%s%d", text[0] != '\0' ? ", " : "", rank);
        int first = rank;
        while (tutti_ranks_next(ranks, rank + 1) == rank + 1) {
            rank++;
        }
        if (rank > first) {
            tutti_append(text, capacity, " to %d", rank);
        }
    }
}
