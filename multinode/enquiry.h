/* Asks a rank on another node how it is. Its control thread answers, whatever its calls are doing.
 */
#pragma once

#include "multinode/dial.h"

enum tutti_reply {
    TUTTI_ANSWERED,
    TUTTI_UNANSWERED, /* its machine is there */
    TUTTI_UNREACHED,
    TUTTI_NO_SUCH_RANK,
};

/* An answer fills `notice` with what the rank's lobby shows. Each address gets those seconds. */
enum tutti_reply tutti_enquire(struct tutti_identity identity,
                               const struct tutti_addresses *addresses, double seconds,
                               void *notice, size_t bytes);

/* The same. If the rank's process has not taken the call, the caller gets the connection in
 * `*unanswered`, and must close it. It becomes readable when that process runs again, or ends. */
enum tutti_reply tutti_enquire_and_hold(struct tutti_identity identity,
                                        const struct tutti_addresses *addresses, double seconds,
                                        void *notice, size_t bytes, int *unanswered);
