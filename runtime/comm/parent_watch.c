/* Notices a parent's rank that dies on its way to a rendezvous. */
#include "runtime/comm/parent_watch.h"

#include <errno.h>

#include "base/descriptors.h"
#include "base/system.h"
#include "multinode/tcp/keepalive.h"
#include "multinode/tcp/status_query.h"

#define QUERY_SECONDS 0.15

/* More connections to a stopped rank would fill its listener's backlog, and its machine would then
 * seem unreachable. So this watches the one connection that the rank has not answered. */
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

/* Each rank queries the next expected one, if that is on another node. The mesh covers the rest. */
static void query_next(struct tutti_parent_watch *watch)
{
    const struct tutti_members *parent = &watch->parent->members;
    struct tutti_status_page status_reply;
    int next = tutti_ranks_next(&watch->expected, parent->rank + 1);
    next = next >= 0 ? next : tutti_ranks_next(&watch->expected, 0);
    if (!tutti_is_remote(parent, next)) {
        return;
    }
    const struct tutti_contact *contact = &parent->contacts[next];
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

static tutti_status poll_parent(void *context, struct tutti_error *error)
{
    struct tutti_parent_watch *watch = context;
    TUTTI_TRY(tutti_mesh_check_alive(watch->parent->domain.mesh, &watch->expected, error));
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
    struct tutti_rendezvous rendezvous = {
        .unique_id = unique_id,
        .listener = comm->members.listener,
        .mesh = comm->domain.mesh,
        .purpose = purpose,
        .rank = comm->members.rank,
        .ranks = comm->members.ranks,
        .timeout = (double)comm->members.settings.of[TUTTI_SET_INIT_TIMEOUT],
        .socket = -1,
    };
    if (watch->parent == NULL) {
        return rendezvous;
    }
    watch->unanswered = -1;
    watch->last_contact = tutti_running_seconds();
    watch->next_query = watch->last_contact + QUERY_SECONDS;
    rendezvous.cancel_check = (struct tutti_cancel_check){poll_parent, watch};
    rendezvous.release_cancel_check = release;
    if (tutti_spans_nodes(&watch->parent->members)) {
        rendezvous.root_rank.rank = (uint32_t)watch->root;
        rendezvous.root_rank.process = watch->parent->members.contacts[watch->root].process;
    }
    return rendezvous;
}
