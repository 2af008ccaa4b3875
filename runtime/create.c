/* The API's ways of making a communicator. Each checks its arguments and leaves a task. */
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "runtime/arguments.h"
#include "runtime/comm.h"
#include "runtime/group.h"
#include "runtime/startup.h"

enum {
    FIRST_CONFIG_BYTES = 24 /* of tutti_config, in release 0.1 */
};

struct birth {
    struct tutti_task task; /* its communicator is the parent, or else the new one */
    tutti_comm *comm;       /* NULL for a rank with no color */
    tutti_comm **handle;
    struct tutti_error trouble;
    struct tutti_kin kin;
    bool splits;
    int color;
    int key;
};

struct choice {
    int32_t color;
    int32_t key;
};

tutti_status tutti_id_create(tutti_id *id)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_check_given("id", id, &error), &error));
    tutti_fill_standard_descriptors();
    return tutti_report(tutti_invitation_create(id, &error), &error);
}

tutti_status tutti_id_discard(const tutti_id *id)
{
    struct tutti_invitation invitation;
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_check_given("id", id, &error), &error));
    TUTTI_TRY(tutti_report(tutti_invitation_open(id, &invitation, &error), &error));
    tutti_invitation_withdraw(invitation.identity.name, NULL);
    return TUTTI_OK;
}

static tutti_status read_config(const tutti_config *given, tutti_config *config,
                                struct tutti_error *error)
{
    if (given == NULL) {
        return TUTTI_OK;
    }
    if (given->size < FIRST_CONFIG_BYTES || given->size > 4096) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "config.size is %zu, expected what TUTTI_CONFIG_INIT sets", given->size);
    }
    /* What a caller from an earlier release leaves out keeps its value in `config`. */
    memcpy(config, given, given->size < sizeof *config ? given->size : sizeof *config);
    TUTTI_TRY(tutti_check_range("config.device", config->device, -1, INT32_MAX, error));
    return tutti_check_range("config.max_blocks", config->max_blocks, 0, INT32_MAX, error);
}

/* Where some of a parent's ranks meet: at the door of the first. */
static struct tutti_invitation invite(const tutti_comm *parent, int first, const void *salt,
                                      size_t bytes)
{
    struct tutti_invitation invitation = {
        .identity = tutti_identity_derive(parent->identity, salt, bytes), .rank_zero_hosts = 1};
    if (tutti_comm_spans_nodes(parent)) {
        invitation.addresses = parent->network.contacts[first].addresses;
    }
    return invitation;
}

/* Seats the child among the parent's ranks that have its color, in the order of their keys. */
static void seat_child(struct birth *birth, const struct choice *all, const void *salt,
                       size_t bytes)
{
    const tutti_comm *parent = birth->task.comm;
    tutti_comm *child = birth->comm;
    const struct tutti_seat *seats = parent->network.atlas.seats;
    struct choice mine = all[parent->rank];
    int first = -1;
    for (int rank = 0; rank < parent->ranks; rank++) {
        if (all[rank].color == mine.color) {
            tutti_ranks_add(&birth->kin.members, rank);
            child->ranks++;
            child->rank +=
                all[rank].key < mine.key || (all[rank].key == mine.key && rank < parent->rank);
            child->needs_meeting |= seats[rank].node != seats[parent->rank].node;
            first = first < 0 || all[rank].key < all[first].key ? rank : first;
        }
    }
    birth->kin.parent = parent;
    birth->kin.first = first;
    child->invitation = invite(parent, first, salt, bytes);
    child->network.door = child->needs_meeting ? tutti_door_hold(parent->network.door) : NULL;
}

static tutti_status share_choices(tutti_comm *parent, struct choice mine, struct choice *all,
                                  struct tutti_error *error)
{
    if (!tutti_comm_spans_nodes(parent)) {
        return tutti_mesh_exchange(parent->mesh, TUTTI_TOPIC_SPLIT, &mine, all, sizeof mine, -1,
                                   NULL, error);
    }
    struct tutti_kin kin = {.parent = parent};
    for (int rank = 0; rank < parent->ranks; rank++) {
        tutti_ranks_add(&kin.members, rank);
    }
    struct tutti_meeting meeting = tutti_kin_meeting(
        &kin, parent, invite(parent, 0, &parent->splits, sizeof parent->splits), "split");
    tutti_status status = tutti_meeting_open(&meeting, error);
    if (status == TUTTI_OK) {
        status = tutti_meeting_share(&meeting, &mine, all, sizeof mine, error);
    }
    tutti_meeting_close(&meeting, status != TUTTI_OK ? error : NULL);
    return status;
}

static tutti_status sort_colors(struct birth *birth, struct tutti_error *error)
{
    tutti_comm *parent = birth->task.comm;
    struct choice *all = calloc((size_t)parent->ranks, sizeof *all);
    struct choice mine = {birth->color, birth->key};
    uint32_t salt[] = {++parent->splits, (uint32_t)birth->color};
    tutti_status status =
        all != NULL ? share_choices(parent, mine, all, error) : TUTTI_FAIL_MEMORY(error);
    if (status != TUTTI_OK) {
        tutti_comm_conclude(parent, error);
    } else if (birth->comm != NULL) {
        seat_child(birth, all, salt, sizeof salt);
    }
    free(all);
    return status;
}

static tutti_status run_birth(struct tutti_task *task, struct tutti_error *error)
{
    struct birth *birth = (struct birth *)task;
    if (birth->splits) {
        TUTTI_TRY(sort_colors(birth, error));
    }
    if (birth->comm == NULL) {
        return TUTTI_OK;
    }
    tutti_comm_set_unborn(task->comm, task->child);
    tutti_status status = tutti_startup(birth->comm, &birth->kin, &birth->trouble, error);
    tutti_comm_set_unborn(task->comm, NULL);
    return status;
}

/* A caller that has already gone on with the handle must still destroy it. */
static void finish_birth(struct tutti_task *task, const struct tutti_error *failure)
{
    struct birth *birth = (struct birth *)task;
    tutti_comm *comm = birth->comm;
    if (comm != NULL) {
        tutti_comm_conclude(comm, failure);
        tutti_comm_release(comm);
    }
    if (comm != NULL && failure != NULL && !task->in_background) {
        *birth->handle = NULL;
        tutti_comm_close(comm);
    }
    free(birth);
}

/* Makes the task and, if `wanted`, a communicator for it that has its config and settings. */
static tutti_status conceive(tutti_comm **handle, tutti_config config, bool wanted,
                             struct birth **birth, struct tutti_error *error)
{
    tutti_fill_standard_descriptors();
    struct birth *made = calloc(1, sizeof *made);
    if (made == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    tutti_status status = wanted ? tutti_comm_allocate(&made->comm, error) : TUTTI_OK;
    if (status != TUTTI_OK) {
        free(made);
        return status;
    }
    tutti_comm *comm = made->comm;
    if (comm != NULL) {
        comm->users++;
        made->trouble.status = tutti_settings_read(&comm->settings, &made->trouble);
        tutti_settings_merge_config(&comm->settings, &config);
        comm->config = config;
    }
    made->task = (struct tutti_task){.run = run_birth, .finish = finish_birth};
    made->handle = handle;
    *handle = comm;
    *birth = made;
    return TUTTI_OK;
}

static tutti_status create(tutti_comm **handle, const tutti_id *id, int rank, int ranks,
                           const tutti_config *given, struct tutti_error *error)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    struct tutti_invitation invitation;
    struct birth *birth;
    TUTTI_TRY(tutti_check_given("comm", (void *)handle, error));
    *handle = NULL;
    TUTTI_TRY(tutti_check_given("id", id, error));
    TUTTI_TRY(tutti_check_range("nranks", ranks, 1, TUTTI_MAX_RANKS, error));
    TUTTI_TRY(tutti_check_range("rank", rank, 0, ranks - 1, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(tutti_invitation_open(id, &invitation, error));
    TUTTI_TRY(conceive(handle, config, true, &birth, error));

    tutti_comm *comm = birth->comm;
    comm->invitation = invitation;
    comm->needs_meeting = ranks > 1;
    comm->rank = rank;
    comm->ranks = ranks;
    if (birth->trouble.status == TUTTI_OK) {
        birth->trouble.status = tutti_device_choose(config.device, &comm->device, &birth->trouble);
    }
    comm->users++;
    birth->task.comm = comm;
    birth->task.in_background = comm->config.nonblocking;
    return tutti_group_add_task(&birth->task, error);
}

tutti_status tutti_comm_create(tutti_comm **comm, const tutti_id *id, int rank, int ranks,
                               const tutti_config *config)
{
    struct tutti_error error;
    return tutti_group_report(create(comm, id, rank, ranks, config, &error), &error);
}

/* The parent has been entered. The task gets a hold of its own on it. */
static tutti_status conceive_child(tutti_comm *parent, const tutti_config *given, bool wanted,
                                   tutti_comm **handle, struct birth **birth,
                                   struct tutti_error *error)
{
    tutti_config config = parent->config;
    TUTTI_TRY(tutti_check_given("newcomm", (void *)handle, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(conceive(handle, config, wanted, birth, error));
    if (wanted) {
        (*birth)->comm->device = parent->device;
    }
    parent->users++;
    (*birth)->task.comm = parent;
    (*birth)->task.child = (*birth)->comm;
    (*birth)->task.in_background = parent->config.nonblocking;
    return TUTTI_OK;
}

static tutti_status split(tutti_comm *parent, int color, int key, const tutti_config *config,
                          tutti_comm **child, struct tutti_error *error)
{
    struct birth *birth;
    TUTTI_TRY(conceive_child(parent, config, color != TUTTI_NO_COLOR, child, &birth, error));
    birth->splits = true;
    birth->color = color;
    birth->key = key;
    return tutti_group_add_task(&birth->task, error);
}

tutti_status tutti_comm_split(tutti_comm *parent, int color, int key, const tutti_config *config,
                              tutti_comm **child)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_group_report(tutti_comm_enter(parent, &error), &error));
    tutti_status status = split(parent, color, key, config, child, &error);
    tutti_comm_release(parent);
    return tutti_group_report(status, &error);
}

/* The survivors need no word with each other, so it works whatever state the parent is in. */
static tutti_status shrink(tutti_comm *parent, const int *excluded, int count,
                           const tutti_config *config, tutti_comm **child, struct choice *all,
                           struct tutti_error *error)
{
    struct birth *birth;
    if (all == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    TUTTI_TRY(tutti_check_range("the number of excluded ranks", count, 0, INT32_MAX, error));
    for (int index = 0; index < count; index++) {
        TUTTI_TRY(tutti_check_given("the list of excluded ranks", excluded, error));
        TUTTI_TRY(
            tutti_check_range("an excluded rank", excluded[index], 0, parent->ranks - 1, error));
        all[excluded[index]].color = TUTTI_NO_COLOR;
    }
    if (all[parent->rank].color == TUTTI_NO_COLOR) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "an excluded rank is %d, the caller; expected only others", parent->rank);
    }
    TUTTI_TRY(conceive_child(parent, config, true, child, &birth, error));
    seat_child(birth, all, all, (size_t)parent->ranks * sizeof *all);
    return tutti_group_add_task(&birth->task, error);
}

static bool knows_its_ranks(const tutti_comm *comm)
{
    return comm->phase != TUTTI_STARTING && comm->device != NULL &&
           (comm->network.atlas.nodes == 1 || comm->network.contacts != NULL);
}

tutti_status tutti_comm_shrink(tutti_comm *parent, const int *excluded, int count,
                               const tutti_config *config, tutti_comm **child)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_group_report(tutti_comm_hold(parent, &error), &error));
    struct choice *all =
        knows_its_ranks(parent) ? calloc((size_t)parent->ranks, sizeof *all) : NULL;
    tutti_status status =
        knows_its_ranks(parent)
            ? shrink(parent, excluded, count, config, child, all, &error)
            : TUTTI_FAIL(&error, TUTTI_ERROR_USAGE, "the communicator has not been initialised");
    free(all);
    tutti_comm_release(parent);
    return tutti_group_report(status, &error);
}
