#include "runtime/across/kin.h"

#include <errno.h>

#include "base/descriptors.h"
#include "base/running_time.h"
#include "multinode/enquiry.h"
#include "multinode/silence.h"
#include "runtime/comm.h"

#define ENQUIRY_SECONDS 0.15

/* New calls to a stopped rank would fill the queue of its port, after which its machine would seem
 * silent. So the call that it has not answered is watched instead. */
static enum tutti_reply watch_unanswered(struct tutti_kin *kin)
{
    int cause = recv(kin->unanswered, &(char){0}, 1, MSG_DONTWAIT | MSG_PEEK) < 0 ? errno : 0;
    bool is_silent = tutti_means_silence(cause) || tutti_socket_is_silent(kin->unanswered);
    if (cause != EAGAIN || is_silent) {
        tutti_close(&kin->unanswered);
    }
    if (is_silent) {
        kin->last_contact -= tutti_silence_seconds(); /* TCP has already waited that long */
    }
    return is_silent ? TUTTI_UNREACHED : TUTTI_UNANSWERED;
}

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
    enum tutti_reply reply =
        kin->unanswered >= 0
            ? watch_unanswered(kin)
            : tutti_enquire_and_hold(parent->identity, &contact->addresses, 2 * ENQUIRY_SECONDS,
                                     &notice, sizeof notice, &kin->unanswered);
    double now = tutti_running_seconds();
    kin->next_enquiry = now + ENQUIRY_SECONDS;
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
    if (kin->loss.status == TUTTI_OK && tutti_running_seconds() > kin->next_enquiry) {
        enquire(kin);
    }
    *error = kin->loss;
    return error->status;
}

static void release(void *kin)
{
    tutti_close(&((struct tutti_kin *)kin)->unanswered);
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
    kin->unanswered = -1;
    kin->last_contact = tutti_running_seconds();
    kin->next_enquiry = kin->last_contact + ENQUIRY_SECONDS;
    meeting.lookout = (struct tutti_lookout){check, kin};
    meeting.release_lookout = release;
    if (tutti_comm_spans_nodes(kin->parent)) {
        const struct tutti_contact *first = &kin->parent->network.contacts[kin->first];
        meeting.convener = (struct tutti_card){(uint32_t)kin->first, .process = first->process};
        memcpy(meeting.convener.host, first->host, sizeof first->host);
    }
    return meeting;
}
