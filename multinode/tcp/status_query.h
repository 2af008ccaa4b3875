/* Asks a rank on another node how it is. Its control thread answers, whatever its calls are doing.
 */
#pragma once

#include "multinode/tcp/connect.h"

enum tutti_reply {
    TUTTI_ANSWERED,
    TUTTI_UNANSWERED, /* its machine is there */
    TUTTI_UNREACHED,
    TUTTI_NO_SUCH_RANK,
};

/* An answer fills `status_reply` with what the rank's lobby shows. Each address gets those seconds.
 */
enum tutti_reply tutti_query_status(struct tutti_identity identity,
                                    const struct tutti_addresses *addresses, double seconds,
                                    void *status_reply, size_t bytes);

/* The same. If the rank's process has not taken the call, the caller gets the connection in
 * `*unanswered`, and must close it. It becomes readable when that process runs again, or ends. */
enum tutti_reply tutti_query_status_and_hold(struct tutti_identity identity,
                                             const struct tutti_addresses *addresses,
                                             double seconds, void *status_reply, size_t bytes,
                                             int *unanswered);
