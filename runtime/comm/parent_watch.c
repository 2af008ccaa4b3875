#include "runtime/comm/parent_watch.h"

#include <errno.h>

#include "base/descriptors.h"
#include "base/running_time.h"
#include "multinode/tcp/keepalive.h"
#include "multinode/tcp/status_query.h"
#include "runtime/comm/comm.h"

#define QUERY_SECONDS 0.15

/* New calls to a stopped rank would fill the queue of its port, after which its machine would seem
 * silent. So the call that it has not answered is watched instead. */
static enum tutti_reply watch_unanswered(struct tutti_parent_watch *watch)
{
    int cause = recv(watch->unanswered, &(char){0}, 1, MSG_DONTWAIT | MSG_PEEK) < 0 ? errno : 0;
    bool is_unreachable =
        tutti_means_unreachable(cause) || tutti_socket_is_unreachable(watch->unanswered);
    if (cause != EAGAIN || is_unreachable) {
        tutti_close(&watch->unanswered);
    }
    if (is_unreachable) {
        watch->last_contact -= tutti_keepalive_seconds(); /* TCP has already waited that long */
    }
    return is_unreachable ? TUTTI_UNREACHED : TUTTI_UNANSWERED;
}

/* Each member looks after the next one, if that is on another node. */
static void query_next(struct tutti_parent_watch *watch)
{
    const tutti_comm *parent = watch->parent;
    const struct tutti_location *locations = parent->network.map.locations;
    struct tutti_status_page status_reply;
    int next = tutti_ranks_next(&watch->members, parent->rank + 1);
    next = next >= 0 ? next : tutti_ranks_next(&watch->members, 0);
    if (locations[next].node == locations[parent->rank].node) {
        return;
    }
    const struct tutti_contact *contact = &parent->network.contacts[next];
    enum tutti_reply reply =
        watch->unanswered >= 0
            ? watch_unanswered(watch)
            : tutti_query_status_and_hold(parent->identity, &contact->addresses, 2 * QUERY_SECONDS,
                                          &status_reply, sizeof status_reply, &watch->unanswered);
    double now = tutti_running_seconds();
    watch->next_query = now + QUERY_SECONDS;
    watch->last_contact = reply == TUTTI_UNREACHED ? watch->last_contact : now;
    if (reply == TUTTI_NO_SUCH_RANK || now - watch->last_contact > tutti_keepalive_seconds()) {
        tutti_error_set(&watch->loss, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s", next,
                        contact->process.pid, contact->process.host,
                        reply == TUTTI_NO_SUCH_RANK ? "is gone" : TUTTI_UNREACHABLE_TEXT);
    }
}

static tutti_status check(void *context, struct tutti_error *error)
{
    struct tutti_parent_watch *watch = context;
    TUTTI_TRY(tutti_mesh_check_alive(watch->parent->mesh, &watch->members, error));
    if (watch->loss.status == TUTTI_OK && tutti_running_seconds() > watch->next_query) {
        query_next(watch);
    }
    *error = watch->loss;
    return error->status;
}

static void release(void *watch)
{
    tutti_close(&((struct tutti_parent_watch *)watch)->unanswered);
}

struct tutti_rendezvous tutti_watched_rendezvous(struct tutti_parent_watch *watch,
                                                 const tutti_comm *comm,
                                                 struct tutti_unique_id unique_id,
                                                 const char *purpose)
{
    struct tutti_rendezvous rendezvous = {unique_id,
                                          comm->network.listener,
                                          comm->mesh,
                                          purpose,
                                          comm->rank,
                                          comm->ranks,
                                          (double)comm->settings.of[TUTTI_SET_INIT_TIMEOUT],
                                          .socket = -1};
    if (watch->parent == NULL) {
        return rendezvous;
    }
    watch->unanswered = -1;
    watch->last_contact = tutti_running_seconds();
    watch->next_query = watch->last_contact + QUERY_SECONDS;
    rendezvous.cancel_check = (struct tutti_cancel_check){check, watch};
    rendezvous.release_cancel_check = release;
    if (tutti_comm_spans_nodes(watch->parent)) {
        const struct tutti_contact *first = &watch->parent->network.contacts[watch->first];
        rendezvous.root_rank =
            (struct tutti_record){(uint32_t)watch->first, .process = first->process};
    }
    return rendezvous;
}
