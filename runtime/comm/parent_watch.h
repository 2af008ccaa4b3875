/* During a split or a child's init, the parent's ranks come to a new rendezvous. A rank has no
 * connection there until it arrives, so only the parent can tell if one dies before that. The
 * thread that runs the rendezvous owns the watch. */
#pragma once

#include "multinode/rendezvous/client.h"
#include "runtime/comm/comm.h"

struct tutti_parent_watch {
    const tutti_comm *parent;    /* NULL if there is none */
    struct tutti_ranks expected; /* the parent's ranks that will come */
    int root;                    /* the one whose listener hosts the rendezvous */

    int unanswered; /* the connection of a status query that is still open, or -1 */
    double next_query;
    double last_contact;
    struct tutti_error loss;
};

/* A rendezvous that has yet to be opened. The rank takes part with its number in `comm`. */
struct tutti_rendezvous tutti_watched_rendezvous(struct tutti_parent_watch *watch,
                                                 const tutti_comm *comm,
                                                 struct tutti_unique_id unique_id,
                                                 const char *purpose);
