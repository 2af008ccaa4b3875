#include "multinode/meeting/meeting.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/running_time.h"
#include "base/warnings.h"

#define COMPLAINT_SECONDS 60.0
#define ANSWER_SECONDS 1.0 /* for an enquiry */
#define UNKNOWN_RANKS "(unknown, since a hub is silent)"

static double waited(const struct tutti_meeting *meeting)
{
    return tutti_running_seconds() - meeting->start;
}

static void start_clock(struct tutti_meeting *meeting)
{
    meeting->start = tutti_running_seconds();
    meeting->next_report =
        meeting->timeout < COMPLAINT_SECONDS ? meeting->timeout : COMPLAINT_SECONDS;
}

static bool keeps_going(void *context)
{
    const struct tutti_meeting *meeting = context;
    return !tutti_mesh_has_left(meeting->mesh) && waited(meeting) < meeting->next_report;
}

/* Nothing announces that a door has opened, so calls are tried again, less and less often. */
static void nap(const struct tutti_meeting *meeting, bool retries)
{
    double seconds = 0.0002 + waited(meeting) / 50;
    struct timespec limit = tutti_timespec(retries && seconds < 0.05 ? seconds : 0.05);
    ppoll(&(struct pollfd){meeting->socket, POLLIN, 0}, 1, &limit, NULL);
}

static tutti_status check_abort(const struct tutti_meeting *meeting, struct tutti_error *error)
{
    return tutti_mesh_has_left(meeting->mesh)
               ? TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the communicator was aborted")
               : TUTTI_OK;
}

static struct tutti_dial dial_for(struct tutti_meeting *meeting)
{
    return (struct tutti_dial){meeting->invitation.identity, .hello = "",
                               .interrupt = meeting->socket, .keeps_going = keeps_going,
                               .context = meeting};
}

/* Whoever gets the address first hosts the node's hub. */
static tutti_status host_hub(struct tutti_meeting *meeting, const struct tutti_endpoint *endpoint,
                             struct tutti_error *error)
{
    struct tutti_door *door;
    TUTTI_TRY(tutti_door_open_local(&door, endpoint, error));
    tutti_status status =
        door != NULL ? tutti_hub_open(&meeting->hub, door, meeting->invitation.identity, error)
                     : TUTTI_OK;
    meeting->seeks_root = meeting->hub != NULL;
    tutti_door_release(door);
    return status;
}

/* Sets `*neighbourly` to whether a descriptor came from the hub. */
static tutti_status join_hub(struct tutti_meeting *meeting, uint64_t node, bool *neighbourly,
                             struct tutti_error *error)
{
    struct tutti_dial dial = dial_for(meeting);
    struct tutti_endpoint *endpoint = &dial.endpoints[dial.count++];
    uint64_t name = tutti_identity_derive(dial.identity, &node, sizeof node).name;
    endpoint->length = tutti_socket_address(name, -1, &endpoint->local);
    start_clock(meeting);
    meeting->next_report = meeting->timeout;
    for (; keeps_going(meeting); nap(meeting, true)) {
        if (meeting->hub == NULL) {
            TUTTI_TRY(host_hub(meeting, endpoint, error));
        }
        TUTTI_TRY(tutti_dial(&dial, error));
        if (dial.connection >= 0) {
            meeting->socket = dial.connection;
            meeting->node = dial.welcome;
            *neighbourly = dial.got_descriptor || meeting->hub != NULL;
            return TUTTI_OK;
        }
        if (meeting->hub != NULL && keeps_going(meeting)) {
            TUTTI_TRY(tutti_hub_check(meeting->hub, error));
            return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "rank %d cannot call its own hub at %s",
                              meeting->rank, dial.tried);
        }
    }
    TUTTI_TRY(check_abort(meeting, error));
    return TUTTI_FAIL(
        error, TUTTI_ERROR_TIMEOUT,
        "rank %d got no answer from its node's hub within %.0f s (TUTTI_INIT_TIMEOUT)",
        meeting->rank, meeting->timeout);
}

static tutti_status host_root(struct tutti_meeting *meeting, struct tutti_error *error)
{
    struct tutti_door *door = tutti_door_hold(meeting->door);
    if (door == NULL && meeting->invitation.addresses.count == 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "the host in NCCL_COMM_ID is unknown");
    }
    if (door == NULL) {
        TUTTI_TRY(tutti_door_open(&door, &meeting->invitation.addresses, error));
    }
    tutti_status status = tutti_hub_open(&meeting->root, door, meeting->invitation.identity, error);
    tutti_door_release(door);
    return status;
}

/* Ranks that are all on one node need no root, so being unable to host it is no error yet. */
tutti_status tutti_meeting_open(struct tutti_meeting *meeting, struct tutti_error *error)
{
    bool neighbourly;
    meeting->socket = -1;
    TUTTI_TRY(tutti_invitation_check_unspent(&meeting->invitation, meeting->ranks, error));
    if (meeting->rank == 0 && meeting->invitation.rank_zero_hosts &&
        host_root(meeting, error) != TUTTI_OK) {
        snprintf(meeting->absence, sizeof meeting->absence, "; rank 0 cannot host: %.300s",
                 error->text);
    }
    TUTTI_TRY(join_hub(meeting, tutti_node_number(), &neighbourly, error));
    if (!neighbourly) {
        tutti_log(tutti_warn_once("cannot receive descriptors", ""),
                  "rank %d cannot receive descriptors, so it counts as a node of its own",
                  meeting->rank);
        tutti_close(&meeting->socket);
        TUTTI_TRY(join_hub(meeting, tutti_process_identity() + (uint64_t)meeting->rank,
                           &neighbourly, error));
    }
    return TUTTI_OK;
}

static bool is_from_another_node(const struct tutti_invitation *invitation)
{
    return invitation->origin != 0 && invitation->origin != tutti_node_number();
}

/* An id's root closes once it has served. For another init, the hub of the node that the id comes
 * from opens it again at the same port. That can fail while the old one is still closing. */
static void reopen_root(struct tutti_meeting *meeting)
{
    const struct tutti_invitation *invitation = &meeting->invitation;
    struct tutti_error error;
    if (!invitation->rank_zero_hosts && !is_from_another_node(invitation) &&
        meeting->root == NULL && host_root(meeting, &error) == TUTTI_OK) {
        tutti_log(TUTTI_LOG_INFO, "the id's port was closed, so rank %d has opened it again",
                  meeting->rank);
    }
}

/* A root that was late and then fails gets as long to come back as one that fails at once. */
static void note_lateness(struct tutti_meeting *meeting, const struct tutti_dial *dial)
{
    double report = waited(meeting) + COMPLAINT_SECONDS;
    if (meeting->root_is_late && dial->has_failed && report < meeting->next_report) {
        meeting->next_report = report;
    }
    meeting->root_is_late = dial->is_late || (meeting->root_is_late && !dial->has_failed);
}

static void note_absence(struct tutti_meeting *meeting, const struct tutti_dial *dial)
{
    bool has_maker = !meeting->invitation.rank_zero_hosts;
    snprintf(meeting->absence, sizeof meeting->absence, "; %srank %d cannot reach %s at %s",
             has_maker && dial->count > 0 && dial->is_unwanted
                 ? "the id has already been used, or its maker is gone: "
                 : "",
             meeting->rank, has_maker ? "the maker of the id" : "rank 0",
             dial->count > 0 ? dial->tried : "any address: see NCCL_SOCKET_IFNAME");
}

static tutti_status seek_root(struct tutti_meeting *meeting, struct tutti_error *error)
{
    const struct tutti_invitation *invitation = &meeting->invitation;
    struct tutti_dial dial = dial_for(meeting);
    tutti_dial_aim(&dial, &invitation->addresses);
    TUTTI_TRY(tutti_dial(&dial, error));
    note_lateness(meeting, &dial);
    if (dial.is_unwanted) {
        reopen_root(meeting);
    }
    if (dial.connection >= 0) {
        tutti_hub_link(meeting->hub, dial.connection);
        meeting->seeks_root = false;
        meeting->absence[0] = '\0';
    } else if (dial.is_closed && meeting->door != NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " is gone from %s",
                          (int)meeting->convener.rank, meeting->convener.process,
                          meeting->convener.host, dial.tried);
    } else if (meeting->rank != 0 || meeting->root != NULL || !invitation->rank_zero_hosts) {
        note_absence(meeting, &dial);
    }
    return TUTTI_OK;
}

/* Says who is missing: once as a warning, and then as the error. The root of an id from another
 * node was there before the id, so if its machine has not taken a call by now it never will. */
static tutti_status report(struct tutti_meeting *meeting, const char *missing,
                           struct tutti_error *error)
{
    bool hopeless =
        meeting->seeks_root && !meeting->root_is_late && is_from_another_node(&meeting->invitation);
    if (meeting->next_report >= meeting->timeout || hopeless) {
        return TUTTI_FAIL(error, TUTTI_ERROR_TIMEOUT,
                          "rank %s did not come to %s within %.0f s%s%s", missing, meeting->purpose,
                          meeting->next_report,
                          meeting->next_report >= meeting->timeout ? " (TUTTI_INIT_TIMEOUT)" : "",
                          meeting->absence);
    }
    /* One rank speaks for its node, unless that may be the one that is late. */
    bool speaks = meeting->hub != NULL || meeting->round > 0 || strcmp(missing, UNKNOWN_RANKS) == 0;
    tutti_log(speaks ? TUTTI_LOG_WARN : TUTTI_LOG_INFO,
              "rank %d has waited %.0f s in %s for rank %s%s", meeting->rank, waited(meeting),
              meeting->purpose, missing, meeting->absence);
    meeting->next_report = meeting->timeout;
    return TUTTI_OK;
}

struct table {
    char *rest;
    size_t left;
    double asked;       /* the `next_report` for which an enquiry has been sent */
    double whole_until; /* when all ranks were last seen to be there */
    bool has_told;      /* the hub of a departure */
};

static tutti_status take_frame(struct tutti_meeting *meeting, struct table *table,
                               struct tutti_error *error)
{
    const struct tutti_reader *frame = &meeting->reader;
    if (frame->header.type == TUTTI_FRAME_FAILURE) {
        return tutti_frame_failure(frame, error);
    }
    if (frame->header.type == TUTTI_FRAME_HOST) {
        tutti_card_take(&meeting->host, frame);
        return TUTTI_OK;
    }
    if (frame->header.type == TUTTI_FRAME_MISSING) {
        bool wanted = table->asked == meeting->next_report && frame->header.length > 0;
        return wanted ? report(meeting, (const char *)frame->payload, error) : TUTTI_OK;
    }
    if (frame->header.type != TUTTI_FRAME_TABLE || frame->header.sequence != meeting->round ||
        frame->header.length > table->left) {
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "a hub sent a malformed table");
    }
    memcpy(table->rest, frame->payload, frame->header.length);
    table->rest += frame->header.length;
    table->left -= frame->header.length;
    return TUTTI_OK;
}

static tutti_status hear(struct tutti_meeting *meeting, struct table *table,
                         enum tutti_reception *got, struct tutti_error *error)
{
    errno = 0;
    *got = tutti_reader_read(&meeting->reader, meeting->socket, TUTTI_FRAME_LIMIT);
    if (*got == TUTTI_GOT_END) {
        return tutti_card_mourn(&meeting->host, "the first rank on this node", error);
    }
    return *got == TUTTI_GOT_FRAME ? take_frame(meeting, table, error) : TUTTI_OK;
}

static tutti_status look_out(const struct tutti_meeting *meeting, struct tutti_error *error)
{
    const struct tutti_lookout *lookout = &meeting->lookout;
    return lookout->check != NULL && meeting->round == 0 ? lookout->check(lookout->context, error)
                                                         : TUTTI_OK;
}

/* A rank that has left may have had its table while ours is held up in a stopped process, so the
 * hubs decide whether it is a failure. They get a moment to bring a better cause first. */
static void watch_for_departures(struct tutti_meeting *meeting, struct table *table)
{
    struct tutti_error departure;
    if (tutti_mesh_check_peers(meeting->mesh, &departure) == TUTTI_OK &&
        look_out(meeting, &departure) == TUTTI_OK) {
        table->whole_until = tutti_running_seconds();
    } else if (!table->has_told &&
               tutti_running_seconds() > table->whole_until + ANSWER_SECONDS / 2) {
        table->has_told = true;
        tutti_frame_post(meeting->socket, meeting->invitation.identity, TUTTI_FRAME_DEPARTURE,
                         meeting->round, &departure, tutti_error_bytes(&departure));
    }
}

static tutti_status bide(struct tutti_meeting *meeting, struct table *table,
                         struct tutti_error *error)
{
    double overdue = waited(meeting) - meeting->next_report;
    TUTTI_TRY(check_abort(meeting, error));
    watch_for_departures(meeting, table);
    if (overdue < 0 && meeting->seeks_root) {
        TUTTI_TRY(seek_root(meeting, error));
    } else if (overdue >= 0 && table->asked != meeting->next_report) {
        table->asked = meeting->next_report;
        tutti_frame_post(meeting->socket, meeting->invitation.identity, TUTTI_FRAME_ENQUIRY,
                         meeting->round, "", 0);
    } else if (overdue > ANSWER_SECONDS) {
        TUTTI_TRY(report(meeting, UNKNOWN_RANKS, error));
    }
    nap(meeting, meeting->seeks_root);
    return TUTTI_OK;
}

tutti_status tutti_meeting_share(struct tutti_meeting *meeting, const void *mine, void *all,
                                 size_t bytes, struct tutti_error *error)
{
    struct {
        struct tutti_card card;
        char body[TUTTI_CARD_LIMIT];
    } payload = {{(uint32_t)meeting->rank, (uint32_t)meeting->ranks, getpid(), ""}, ""};
    struct table table = {all, bytes * (size_t)meeting->ranks,
                          .whole_until = tutti_running_seconds()};
    gethostname(payload.card.host, sizeof payload.card.host - 1);
    memcpy(payload.body, mine, bytes);
    tutti_frame_post(meeting->socket, meeting->invitation.identity, TUTTI_FRAME_CARD,
                     meeting->round, &payload, sizeof payload.card + bytes);
    start_clock(meeting);
    while (table.left > 0) {
        enum tutti_reception got;
        TUTTI_TRY(hear(meeting, &table, &got, error));
        TUTTI_TRY(got == TUTTI_GOT_NOTHING ? bide(meeting, &table, error) : TUTTI_OK);
    }
    meeting->seeks_root = false;
    meeting->round++;
    return TUTTI_OK;
}

tutti_status tutti_meeting_check(void *meeting, struct tutti_error *error)
{
    struct tutti_meeting *own = meeting;
    struct table nothing = {&(char){0}, .left = 0};
    enum tutti_reception got;
    return own->socket >= 0 ? hear(own, &nothing, &got, error) : look_out(own, error);
}

/* Returns whether the root was in this process. */
static bool close_root(struct tutti_meeting *meeting, const struct tutti_error *news)
{
    bool was_here = meeting->root != NULL;
    tutti_hub_close(meeting->root, news);
    meeting->root = NULL;
    return tutti_invitation_withdraw(meeting->invitation.identity.name, news) || was_here;
}

void tutti_meeting_drop_root(struct tutti_meeting *meeting)
{
    if (!close_root(meeting, NULL) && meeting->rank == 0 && !meeting->invitation.rank_zero_hosts) {
        tutti_invitation_decline(&meeting->invitation);
    }
}

void tutti_meeting_close(struct tutti_meeting *meeting, const struct tutti_error *failure)
{
    struct tutti_error told;
    const struct tutti_error *news = failure != NULL ? &told : NULL;
    if (failure != NULL) {
        tutti_error_set(
            &told, failure->status == TUTTI_ERROR_TIMEOUT ? failure->status : TUTTI_ERROR_REMOTE,
            "rank %d failed: %s", meeting->rank, failure->text);
    }
    if (news != NULL && meeting->socket >= 0) {
        tutti_frame_post_failure(meeting->socket, meeting->invitation.identity, news);
    }
    tutti_close(&meeting->socket);
    tutti_reader_release(&meeting->reader);
    tutti_hub_close(meeting->hub, news);
    close_root(meeting, news);
    if (meeting->release_lookout != NULL) {
        meeting->release_lookout(meeting->lookout.context);
    }
}
