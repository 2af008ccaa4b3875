#include "runtime/across/kin.h"

#include "multinode/enquiry.h"
#include "multinode/silence.h"
#include "runtime/comm.h"

#define ENQUIRY_SECONDS 0.15
#define STOPPED_SECONDS 2.0 /* calls to a stopped rank pile up at its door, so they are rarer */

/* Each member looks after the next one, if that is on another node. */
static void enquire(struct tutti_kin *kin)
{
    const tutti_comm *parent = kin->parent;
    const struct tutti_seat *seats = parent->network.atlas.seats;
    struct tutti_logbook notice;
    int next = tutti_ranks_next(&kin->members, parent->rank + 1);
    next = next >= 0 ? next : tutti_ranks_next(&kin->members, 0);
    if (seats[next].node == seats[parent->rank].node) {
        return;
    }
    const struct tutti_contact *contact = &parent->network.contacts[next];
    enum tutti_reply reply = tutti_enquire(parent->identity, &contact->addresses,
                                           2 * ENQUIRY_SECONDS, &notice, sizeof notice);
    double now = tutti_seconds();
    kin->next_enquiry = now + (reply == TUTTI_UNANSWERED ? STOPPED_SECONDS : ENQUIRY_SECONDS);
    kin->last_contact = reply == TUTTI_UNREACHED ? kin->last_contact : now;
    if (reply == TUTTI_NO_SUCH_RANK || now - kin->last_contact > tutti_silence_seconds()) {
        tutti_error_set(&kin->loss, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s", next,
                        contact->process, contact->host,
                        reply == TUTTI_NO_SUCH_RANK ? "is gone" : TUTTI_SILENT);
    }
}

static tutti_status check(void *context, struct tutti_error *error)
{
    struct tutti_kin *kin = context;
    TUTTI_TRY(tutti_mesh_check_alive(kin->parent->mesh, &kin->members, error));
    if (kin->loss.status == TUTTI_OK && tutti_seconds() > kin->next_enquiry) {
        enquire(kin);
    }
    *error = kin->loss;
    return error->status;
}

struct tutti_meeting tutti_kin_meeting(struct tutti_kin *kin, const tutti_comm *comm,
                                       struct tutti_invitation invitation, const char *purpose)
{
    struct tutti_meeting meeting = {invitation,
                                    comm->network.door,
                                    comm->mesh,
                                    purpose,
                                    comm->rank,
                                    comm->ranks,
                                    (double)comm->settings.of[TUTTI_SET_INIT_TIMEOUT],
                                    .socket = -1};
    if (kin->parent == NULL) {
        return meeting;
    }
    kin->last_contact = tutti_seconds();
    kin->next_enquiry = kin->last_contact + ENQUIRY_SECONDS;
    meeting.lookout = (struct tutti_lookout){check, kin};
    if (tutti_comm_spans_nodes(kin->parent)) {
        const struct tutti_contact *first = &kin->parent->network.contacts[kin->first];
        meeting.convener = (struct tutti_card){(uint32_t)kin->first, .process = first->process};
        memcpy(meeting.convener.host, first->host, sizeof first->host);
    }
    return meeting;
}
