/* The ranks of a parent that are to meet again, for a split or for a child's init. They have no
 * connection in that meeting yet, so the parent's must tell if one dies before it comes. */
#pragma once

#include "multinode/meeting/meeting.h"

struct tutti_kin {
    const tutti_comm *parent; /* NULL if there is none */
    struct tutti_ranks members;
    int first; /* whose door they meet at */

    int unanswered; /* the connection of an enquiry, or -1 */
    double next_enquiry;
    double last_contact;
    struct tutti_error loss;
};

/* A meeting that has yet to be opened. `comm` gives the rank's place in it. */
struct tutti_meeting tutti_kin_meeting(struct tutti_kin *kin, const tutti_comm *comm,
                                       struct tutti_invitation invitation, const char *purpose);
