/* The ranks of a parent that are to meet again, for a split or for a child's init. They have no
 * connection in that meeting yet, so the parent's must tell if one dies before it comes. */
#pragma once

#include "multinode/rendezvous/client.h"

struct tutti_parent_watch {
    const tutti_comm *parent; /* NULL if there is none */
    struct tutti_ranks members;
    int first; /* whose door they meet at */

    int unanswered; /* the connection of an enquiry, or -1 */
    double next_query;
    double last_contact;
    struct tutti_error loss;
};

/* A meeting that has yet to be opened. `comm` gives the rank's place in it. */
struct tutti_rendezvous tutti_watched_rendezvous(struct tutti_parent_watch *watch,
                                                 const tutti_comm *comm,
                                                 struct tutti_unique_id unique_id,
                                                 const char *purpose);
