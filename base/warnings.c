/* Remembers which warnings this process has logged, by their hashes. */
#include "base/warnings.h"

#include <stdatomic.h>

#include "base/system.h"

static _Atomic uint64_t seen[256]; /* hashes; when it is full, every new cause is warned of */

enum tutti_log_level tutti_warn_once(const char *consequence, const char *cause)
{
    uint64_t hash = tutti_hash(0, consequence, strlen(consequence));
    for (; *cause != '\0'; cause++) {
        hash = *cause >= '0' && *cause <= '9' ? hash : tutti_hash(hash, cause, 1);
    }
    for (size_t index = 0; index < TUTTI_COUNT(seen); index++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[index], &found, hash)) {
            break;
        }
        if (found == hash) {
            return TUTTI_LOG_INFO;
        }
    }
    return TUTTI_LOG_WARN;
}
