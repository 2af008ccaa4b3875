/* The API's ways of making a communicator. Each checks its arguments and leaves a task. */
#include <stdlib.h>
#include <string.h>

#include "runtime/arguments.h"
#include "runtime/comm.h"
#include "runtime/group.h"
#include "runtime/startup.h"

struct birth {
    struct tutti_task task; /* its communicator is the parent, or else the new one */
    tutti_comm *comm;       /* NULL for a rank with no color */
    tutti_comm **handle;
    struct tutti_error trouble;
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
    return tutti_report(tutti_identity_create(id, &error), &error);
}

static tutti_status read_config(const tutti_config *given, tutti_config *config,
                                struct tutti_error *error)
{
    if (given == NULL) {
        return TUTTI_OK;
    }
    if (given->size < sizeof *config || given->size > 4096) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "config.size is %zu, expected what TUTTI_CONFIG_INIT sets", given->size);
    }
    *config = *given;
    TUTTI_TRY(tutti_check_range("config.device", config->device, -1, INT32_MAX, error));
    return tutti_check_range("config.max_blocks", config->max_blocks, 0, INT32_MAX, error);
}

/* Learns who else has this rank's color, and so its place in the child. */
static tutti_status sort_colors(const struct birth *birth, struct tutti_error *error)
{
    tutti_comm *parent = birth->task.comm;
    tutti_comm *child = birth->comm;
    struct choice mine = {birth->color, birth->key};
    struct choice all[TUTTI_MAX_RANKS];
    uint32_t salt[] = {parent->splits++, (uint32_t)birth->color};
    if (tutti_mesh_exchange(parent->mesh, TUTTI_TOPIC_SPLIT, &mine, all, sizeof mine, -1, NULL,
                            error) != TUTTI_OK) {
        tutti_comm_conclude(parent, error);
        return error->status;
    }
    for (int rank = 0; rank < parent->ranks && child != NULL; rank++) {
        if (all[rank].color == mine.color) {
            child->ranks++;
            child->rank +=
                all[rank].key < mine.key || (all[rank].key == mine.key && rank < parent->rank);
        }
    }
    if (child != NULL) {
        child->identity = tutti_identity_derive(parent->identity, salt, sizeof salt);
    }
    return TUTTI_OK;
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
    tutti_status status = tutti_startup(birth->comm, &birth->trouble, error);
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
        int64_t blocking = comm->settings.of[TUTTI_SET_BLOCKING];
        config.nonblocking = blocking != TUTTI_UNSET ? !blocking : config.nonblocking;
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
    struct tutti_identity identity;
    struct birth *birth;
    TUTTI_TRY(tutti_check_given("comm", (void *)handle, error));
    *handle = NULL;
    TUTTI_TRY(tutti_check_given("id", id, error));
    TUTTI_TRY(tutti_check_range("nranks", ranks, 1, TUTTI_MAX_RANKS, error));
    TUTTI_TRY(tutti_check_range("rank", rank, 0, ranks - 1, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(tutti_identity_open(id, &identity, error));
    TUTTI_TRY(conceive(handle, config, true, &birth, error));

    tutti_comm *comm = birth->comm;
    comm->identity = identity;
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
                           const tutti_config *config, tutti_comm **child,
                           struct tutti_error *error)
{
    uint32_t gone = 0;
    struct birth *birth;
    TUTTI_TRY(tutti_check_range("the number of excluded ranks", count, 0, INT32_MAX, error));
    for (int index = 0; index < count; index++) {
        TUTTI_TRY(tutti_check_given("the list of excluded ranks", excluded, error));
        TUTTI_TRY(
            tutti_check_range("an excluded rank", excluded[index], 0, parent->ranks - 1, error));
        gone |= 1U << excluded[index];
    }
    if (gone >> parent->rank & 1) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "an excluded rank is %d, the caller; expected only others", parent->rank);
    }
    TUTTI_TRY(conceive_child(parent, config, true, child, &birth, error));
    birth->comm->identity = tutti_identity_derive(parent->identity, &gone, sizeof gone);
    birth->comm->ranks = parent->ranks - __builtin_popcount(gone);
    birth->comm->rank = parent->rank - __builtin_popcount(gone & ((1U << parent->rank) - 1));
    return tutti_group_add_task(&birth->task, error);
}

tutti_status tutti_comm_shrink(tutti_comm *parent, const int *excluded, int count,
                               const tutti_config *config, tutti_comm **child)
{
    struct tutti_error error;
    TUTTI_TRY(tutti_group_report(tutti_comm_hold(parent, &error), &error));
    tutti_status status =
        parent->phase != TUTTI_STARTING && parent->device != NULL && parent->ranks > 0
            ? shrink(parent, excluded, count, config, child, &error)
            : TUTTI_FAIL(&error, TUTTI_ERROR_USAGE, "the communicator has not been initialised");
    tutti_comm_release(parent);
    return tutti_group_report(status, &error);
}
