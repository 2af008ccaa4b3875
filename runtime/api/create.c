/* The API's ways of making a communicator. Each checks its arguments and leaves a task. */
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/environment.h"
#include "runtime/api/group.h"
#include "runtime/comm/comm.h"
#include "runtime/comm/init.h"
#include "runtime/launch/arguments.h"

enum {
    FIRST_CONFIG_BYTES = 24 /* of tutti_config, in release 0.1 */
};

struct job {
    struct tutti_task task; /* its communicator is the parent, or else the new one */
    tutti_comm *comm;       /* NULL for a rank with no color */
    tutti_comm **handle;
    struct tutti_error pending_error;
    struct tutti_parent_watch watch;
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
    return tutti_report(tutti_unique_id_create(id, &error), &error);
}

tutti_status tutti_id_discard(const tutti_id *id)
{
    struct tutti_unique_id unique_id;
    struct tutti_error error;
    TUTTI_TRY(tutti_report(tutti_check_given("id", id, &error), &error));
    TUTTI_TRY(tutti_report(tutti_unique_id_decode(id, &unique_id, &error), &error));
    tutti_unique_id_close_root(unique_id.identity.name, NULL);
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
static struct tutti_unique_id derive_id(const tutti_comm *parent, int first, const void *salt,
                                        size_t bytes)
{
    struct tutti_unique_id unique_id = {
        .identity = tutti_identity_derive(parent->identity, salt, bytes), .rank_zero_hosts = 1};
    if (tutti_comm_spans_nodes(parent)) {
        unique_id.addresses = parent->network.contacts[first].addresses;
    }
    return unique_id;
}

/* Seats the child among the parent's ranks that have its color, in the order of their keys. */
static void place_child(struct job *job, const struct choice *all, const void *salt, size_t bytes)
{
    const tutti_comm *parent = job->task.comm;
    tutti_comm *child = job->comm;
    const struct tutti_location *locations = parent->network.map.locations;
    struct choice mine = all[parent->rank];
    int first = -1;
    for (int rank = 0; rank < parent->ranks; rank++) {
        if (all[rank].color == mine.color) {
            tutti_ranks_add(&job->watch.members, rank);
            child->ranks++;
            child->rank +=
                all[rank].key < mine.key || (all[rank].key == mine.key && rank < parent->rank);
            child->needs_rendezvous |= locations[rank].node != locations[parent->rank].node;
            first = first < 0 || all[rank].key < all[first].key ? rank : first;
        }
    }
    job->watch.parent = parent;
    job->watch.first = first;
    child->unique_id = derive_id(parent, first, salt, bytes);
    child->network.listener =
        child->needs_rendezvous ? tutti_listener_hold(parent->network.listener) : NULL;
}

static tutti_status share_choices(tutti_comm *parent, struct choice mine, struct choice *all,
                                  struct tutti_error *error)
{
    if (!tutti_comm_spans_nodes(parent)) {
        return tutti_mesh_all_gather(parent->mesh, TUTTI_TOPIC_SPLIT, &mine, all, sizeof mine, -1,
                                     NULL, error);
    }
    struct tutti_parent_watch watch = {.parent = parent};
    for (int rank = 0; rank < parent->ranks; rank++) {
        tutti_ranks_add(&watch.members, rank);
    }
    struct tutti_rendezvous rendezvous = tutti_watched_rendezvous(
        &watch, parent, derive_id(parent, 0, &parent->splits, sizeof parent->splits), "split");
    tutti_status status = tutti_rendezvous_open(&rendezvous, error);
    if (status == TUTTI_OK) {
        status = tutti_rendezvous_all_gather(&rendezvous, &mine, all, sizeof mine, error);
    }
    tutti_rendezvous_close(&rendezvous, status != TUTTI_OK ? error : NULL);
    return status;
}

static tutti_status sort_colors(struct job *job, struct tutti_error *error)
{
    tutti_comm *parent = job->task.comm;
    struct choice *all = calloc((size_t)parent->ranks, sizeof *all);
    struct choice mine = {job->color, job->key};
    uint32_t salt[] = {++parent->splits, (uint32_t)job->color};
    tutti_status status =
        all != NULL ? share_choices(parent, mine, all, error) : TUTTI_FAIL_MEMORY(error);
    if (status != TUTTI_OK) {
        tutti_comm_conclude(parent, error);
    } else if (job->comm != NULL) {
        place_child(job, all, salt, sizeof salt);
    }
    free(all);
    return status;
}

static tutti_status run_init_job(struct tutti_task *task, struct tutti_error *error)
{
    struct job *job = (struct job *)task;
    if (job->splits) {
        TUTTI_TRY(sort_colors(job, error));
    }
    if (job->comm == NULL) {
        return TUTTI_OK;
    }
    tutti_comm_set_pending_child(task->comm, task->child);
    tutti_status status = tutti_startup(job->comm, &job->watch, &job->pending_error, error);
    tutti_comm_set_pending_child(task->comm, NULL);
    return status;
}

/* A caller that has already gone on with the handle must still destroy it. */
static void finish_init_job(struct tutti_task *task, const struct tutti_error *failure)
{
    struct job *job = (struct job *)task;
    tutti_comm *comm = job->comm;
    if (comm != NULL) {
        tutti_comm_conclude(comm, failure);
        tutti_comm_release(comm);
    }
    if (comm != NULL && failure != NULL && !task->in_background) {
        *job->handle = NULL;
        tutti_comm_close(comm);
    }
    free(job);
}

/* Makes the task and, if `wanted`, a communicator for it that has its config and settings. */
static tutti_status init_job_create(tutti_comm **handle, tutti_config config, bool wanted,
                                    struct job **job, struct tutti_error *error)
{
    tutti_fill_standard_descriptors();
    struct job *made = calloc(1, sizeof *made);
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
        made->pending_error.status = tutti_settings_read(&comm->settings, &made->pending_error);
        tutti_settings_merge_config(&comm->settings, &config);
        comm->config = config;
    }
    made->task = (struct tutti_task){.run = run_init_job, .finish = finish_init_job};
    made->handle = handle;
    *handle = comm;
    *job = made;
    return TUTTI_OK;
}

static tutti_status create(tutti_comm **handle, const tutti_id *id, int rank, int ranks,
                           const tutti_config *given, struct tutti_error *error)
{
    tutti_config config = TUTTI_CONFIG_INIT;
    struct tutti_unique_id unique_id;
    struct job *job;
    TUTTI_TRY(tutti_check_given("comm", (void *)handle, error));
    *handle = NULL;
    TUTTI_TRY(tutti_check_given("id", id, error));
    TUTTI_TRY(tutti_check_range("nranks", ranks, 1, TUTTI_MAX_RANKS, error));
    TUTTI_TRY(tutti_check_range("rank", rank, 0, ranks - 1, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(tutti_unique_id_decode(id, &unique_id, error));
    TUTTI_TRY(init_job_create(handle, config, true, &job, error));

    tutti_comm *comm = job->comm;
    comm->unique_id = unique_id;
    comm->needs_rendezvous = ranks > 1;
    comm->rank = rank;
    comm->ranks = ranks;
    if (job->pending_error.status == TUTTI_OK) {
        job->pending_error.status =
            tutti_device_choose(config.device, &comm->device, &job->pending_error);
    }
    comm->users++;
    job->task.comm = comm;
    job->task.in_background = comm->config.nonblocking;
    return tutti_group_add_task(&job->task, error);
}

tutti_status tutti_comm_create(tutti_comm **comm, const tutti_id *id, int rank, int ranks,
                               const tutti_config *config)
{
    struct tutti_error error;
    return tutti_group_report(create(comm, id, rank, ranks, config, &error), &error);
}

/* The parent has been entered. The task gets a hold of its own on it. */
static tutti_status child_job_create(tutti_comm *parent, const tutti_config *given, bool wanted,
                                     tutti_comm **handle, struct job **job,
                                     struct tutti_error *error)
{
    tutti_config config = parent->config;
    TUTTI_TRY(tutti_check_given("newcomm", (void *)handle, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(init_job_create(handle, config, wanted, job, error));
    if (wanted) {
        (*job)->comm->device = parent->device;
    }
    parent->users++;
    (*job)->task.comm = parent;
    (*job)->task.child = (*job)->comm;
    (*job)->task.in_background = parent->config.nonblocking;
    return TUTTI_OK;
}

static tutti_status split(tutti_comm *parent, int color, int key, const tutti_config *config,
                          tutti_comm **child, struct tutti_error *error)
{
    struct job *job;
    TUTTI_TRY(child_job_create(parent, config, color != TUTTI_NO_COLOR, child, &job, error));
    job->splits = true;
    job->color = color;
    job->key = key;
    return tutti_group_add_task(&job->task, error);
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
    struct job *job;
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
    TUTTI_TRY(child_job_create(parent, config, true, child, &job, error));
    place_child(job, all, all, (size_t)parent->ranks * sizeof *all);
    return tutti_group_add_task(&job->task, error);
}

static bool knows_its_ranks(const tutti_comm *comm)
{
    return comm->phase != TUTTI_STARTING && comm->device != NULL &&
           (comm->network.map.nodes == 1 || comm->network.contacts != NULL);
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
