/* The API's ways of making a communicator. Each checks its arguments and leaves a task. */
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"
#include "base/environment.h"
#include "runtime/api/call.h"
#include "runtime/api/group.h"
#include "runtime/comm/init.h"
#include "runtime/comm/teardown.h"

enum {
    FIRST_CONFIG_BYTES = 24 /* of tutti_config, in release 0.1 */
};

struct init_job {
    struct tutti_task task; /* its communicator is the parent, or else the new one */
    tutti_comm *comm;       /* the new one; NULL for a rank with no color */
    tutti_comm **handle;
    struct tutti_error pending_error; /* found before init, which then tells the peers of it */
    struct tutti_parent_watch watch;
    /* Learns from the parent's other ranks what the child is to be. It may be NULL. */
    tutti_status (*consult)(struct init_job *job, struct tutti_error *error);
    int color;
    int key;
};

/* What a rank has passed to a split. */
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

/* The id for a rendezvous of some of a parent's ranks, at the listener of the rank `root`. */
static struct tutti_unique_id derive_id(const struct tutti_members *parent, int root,
                                        const void *salt, size_t bytes)
{
    struct tutti_unique_id unique_id = {
        .identity = tutti_identity_derive(parent->identity, salt, bytes), .rank_zero_hosts = 1};
    if (tutti_spans_nodes(parent)) {
        unique_id.addresses = parent->contacts[root].addresses;
    }
    return unique_id;
}

/* Numbers the parent's ranks that have this rank's color, in the order of their keys. */
static void place_child(struct init_job *job, const struct choice *all, const void *salt,
                        size_t bytes)
{
    const struct tutti_members *old = &job->task.comm->members;
    struct tutti_members *child = &job->comm->members;
    struct choice mine = all[old->rank];
    int first = -1;
    for (int rank = 0; rank < old->ranks; rank++) {
        if (all[rank].color == mine.color) {
            tutti_ranks_add(&job->watch.expected, rank);
            child->ranks++;
            child->rank +=
                all[rank].key < mine.key || (all[rank].key == mine.key && rank < old->rank);
            child->needs_rendezvous |= tutti_is_remote(old, rank);
            first = first < 0 || all[rank].key < all[first].key ? rank : first;
        }
    }
    job->watch.parent = job->task.comm;
    job->watch.root = first;
    child->unique_id = derive_id(old, first, salt, bytes);
    child->listener = child->needs_rendezvous ? tutti_listener_hold(old->listener) : NULL;
}

static void expect_all(struct tutti_parent_watch *watch)
{
    for (int rank = 0; rank < watch->parent->members.ranks; rank++) {
        tutti_ranks_add(&watch->expected, rank);
    }
}

/* An all-gather among the parent's ranks. If it fails they are out of step, so it fails the parent
 * too. */
static tutti_status gather(tutti_comm *parent, enum tutti_topic topic, const void *mine,
                           size_t bytes, void **all, struct tutti_error *error)
{
    struct tutti_parent_watch watch = {.parent = parent};
    tutti_status status;
    parent->splits++;
    if (tutti_spans_nodes(&parent->members)) {
        expect_all(&watch);
        struct tutti_rendezvous rendezvous = tutti_watched_rendezvous(
            &watch, parent, derive_id(&parent->members, 0, &parent->splits, sizeof parent->splits),
            topic == TUTTI_TOPIC_SPLIT ? "split" : "grow");
        status = tutti_rendezvous_open(&rendezvous, error);
        if (status == TUTTI_OK) {
            status = tutti_exchange_all_gather(tutti_rendezvous_exchange(&rendezvous), mine, bytes,
                                               all, error);
        }
        tutti_rendezvous_close(&rendezvous, status != TUTTI_OK ? error : NULL);
    } else {
        status = tutti_exchange_all_gather(tutti_mesh_exchange(parent->domain.mesh, topic), mine,
                                           bytes, all, error);
    }
    if (status != TUTTI_OK) {
        tutti_comm_conclude(parent, error);
    }
    return status;
}

static tutti_status sort_colors(struct init_job *job, struct tutti_error *error)
{
    tutti_comm *parent = job->task.comm;
    struct choice mine = {job->color, job->key};
    void *all = NULL;
    TUTTI_TRY(gather(parent, TUTTI_TOPIC_SPLIT, &mine, sizeof mine, &all, error));
    uint32_t salt[] = {parent->splits, (uint32_t)job->color};
    if (job->comm != NULL) {
        place_child(job, all, salt, sizeof salt);
    }
    free(all);
    return TUTTI_OK;
}

static tutti_status run_init_job(struct tutti_task *task, struct tutti_error *error)
{
    struct init_job *job = (struct init_job *)task;
    if (job->consult != NULL) {
        TUTTI_TRY(job->consult(job, error));
    }
    if (job->comm == NULL) {
        return TUTTI_OK;
    }
    tutti_comm_set_pending_child(task->comm, task->child);
    tutti_status status = tutti_comm_init(job->comm, &job->watch, &job->pending_error, error);
    tutti_comm_set_pending_child(task->comm, NULL);
    return status;
}

/* A caller that has already gone on with the handle must still destroy it. */
static void finish_init_job(struct tutti_task *task, const struct tutti_error *failure)
{
    struct init_job *job = (struct init_job *)task;
    tutti_comm *comm = job->comm;
    if (comm != NULL) {
        tutti_comm_conclude(comm, failure);
        tutti_comm_release(comm);
    }
    if (comm != NULL && failure != NULL && !task->in_background) {
        *job->handle = NULL;
        tutti_comm_close(comm);
    }
}

/* Makes the task and, if `wanted`, a communicator for it that has its config and settings. */
static tutti_status init_job_create(tutti_comm **handle, tutti_config config, bool wanted,
                                    struct init_job **job, struct tutti_error *error)
{
    tutti_fill_standard_descriptors();
    struct init_job *made = calloc(1, sizeof *made);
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
        made->pending_error.status =
            tutti_settings_read(&comm->members.settings, &made->pending_error);
        tutti_settings_merge_config(&comm->members.settings, &config);
        comm->members.config = config;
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
    struct init_job *job;
    TUTTI_TRY(tutti_check_given("comm", (void *)handle, error));
    *handle = NULL;
    TUTTI_TRY(tutti_check_given("id", id, error));
    TUTTI_TRY(tutti_check_range("nranks", ranks, 1, TUTTI_MAX_RANKS, error));
    TUTTI_TRY(tutti_check_range("rank", rank, 0, ranks - 1, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(tutti_unique_id_decode(id, &unique_id, error));
    TUTTI_TRY(init_job_create(handle, config, true, &job, error));

    tutti_comm *comm = job->comm;
    comm->members.unique_id = unique_id;
    comm->members.needs_rendezvous = ranks > 1;
    comm->members.rank = rank;
    comm->members.ranks = ranks;
    if (job->pending_error.status == TUTTI_OK) {
        job->pending_error.status =
            tutti_device_choose(config.device, &comm->domain.device, &job->pending_error);
    }
    job->task.comm = tutti_comm_retain(comm);
    job->task.in_background = comm->members.config.nonblocking;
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
                                     tutti_comm **handle, struct init_job **job,
                                     struct tutti_error *error)
{
    tutti_config config = parent->members.config;
    TUTTI_TRY(tutti_check_given("newcomm", (void *)handle, error));
    TUTTI_TRY(read_config(given, &config, error));
    TUTTI_TRY(init_job_create(handle, config, wanted, job, error));
    if (wanted) {
        (*job)->comm->domain.device = parent->domain.device;
    }
    (*job)->task.comm = tutti_comm_retain(parent);
    (*job)->task.child = (*job)->comm;
    (*job)->task.in_background = parent->members.config.nonblocking;
    return TUTTI_OK;
}

static tutti_status split(tutti_comm *parent, int color, int key, const tutti_config *config,
                          tutti_comm **child, struct tutti_error *error)
{
    struct init_job *job;
    TUTTI_TRY(child_job_create(parent, config, color != TUTTI_NO_COLOR, child, &job, error));
    job->consult = sort_colors;
    job->color = color;
    job->key = key;
    return tutti_group_add_task(&job->task, error);
}

tutti_status tutti_comm_split(tutti_comm *parent, int color, int key, const tutti_config *config,
                              tutti_comm **child)
{
    struct tutti_error error;
    return tutti_group_report(
        TUTTI_ENTERED(parent, &error, split(parent, color, key, config, child, &error)), &error);
}

static tutti_status exclude(const struct tutti_members *old, const int *excluded, int count,
                            struct choice *all, struct tutti_error *error)
{
    TUTTI_TRY(tutti_check_range("the number of excluded ranks", count, 0, INT32_MAX, error));
    for (int index = 0; index < count; index++) {
        TUTTI_TRY(tutti_check_given("the list of excluded ranks", excluded, error));
        TUTTI_TRY(tutti_check_range("an excluded rank", excluded[index], 0, old->ranks - 1, error));
        all[excluded[index]].color = TUTTI_NO_COLOR;
    }
    return all[old->rank].color != TUTTI_NO_COLOR
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                            "an excluded rank is %d, the caller; expected only others", old->rank);
}

/* The survivors exchange nothing through the parent, so this works whatever state that is in. */
static tutti_status shrink(tutti_comm *parent, const int *excluded, int count,
                           const tutti_config *config, tutti_comm **child,
                           struct tutti_error *error)
{
    const struct tutti_members *old = &parent->members;
    struct init_job *job;
    if (parent->life.phase == TUTTI_STARTING || parent->domain.device == NULL ||
        (old->map.nodes != 1 && old->contacts == NULL)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the communicator has not been initialised");
    }
    struct choice *all = calloc((size_t)old->ranks, sizeof *all);
    tutti_status status =
        all != NULL ? exclude(old, excluded, count, all, error) : TUTTI_FAIL_MEMORY(error);
    if (status == TUTTI_OK) {
        status = child_job_create(parent, config, true, child, &job, error);
    }
    if (status == TUTTI_OK) {
        place_child(job, all, all, (size_t)old->ranks * sizeof *all);
        status = tutti_group_add_task(&job->task, error);
    }
    free(all);
    return status;
}

tutti_status tutti_comm_shrink(tutti_comm *parent, const int *excluded, int count,
                               const tutti_config *config, tutti_comm **child)
{
    struct tutti_error error;
    return tutti_group_report(
        TUTTI_HELD(parent, &error, shrink(parent, excluded, count, config, child, &error)), &error);
}

static bool is_set(const tutti_id *id)
{
    return memcmp(id, &(tutti_id){{0}}, sizeof *id) != 0;
}

static tutti_status make_grow_id(tutti_comm *parent, tutti_id *id, struct tutti_error *error)
{
    TUTTI_TRY(tutti_check_given("id", id, error));
    TUTTI_TRY(tutti_unique_id_create(id, error));
    if (is_set(&parent->grow_id)) {
        tutti_id_discard(&parent->grow_id);
    }
    parent->grow_id = *id;
    return TUTTI_OK;
}

tutti_status tutti_comm_grow_id(tutti_comm *parent, tutti_id *id)
{
    struct tutti_error error;
    tutti_fill_standard_descriptors();
    return tutti_report(TUTTI_ENTERED(parent, &error, make_grow_id(parent, id, &error)), &error);
}

/* The new ranks have the id from its maker, and the parent's other ranks get it here. */
static tutti_status fetch_grow_id(struct init_job *job, struct tutti_error *error)
{
    tutti_comm *parent = job->task.comm;
    tutti_id own = parent->grow_id;
    tutti_id id = own;
    tutti_id *all = NULL;
    int makers = 0;
    parent->grow_id = (tutti_id){{0}};
    TUTTI_TRY(gather(parent, TUTTI_TOPIC_GROW, &id, sizeof id, (void **)&all, error));
    for (int rank = 0; rank < parent->members.ranks; rank++) {
        if (is_set(&all[rank])) {
            id = all[rank];
            job->watch.root = rank;
            makers++;
        }
    }
    free(all);
    if (makers != 1) {
        if (is_set(&own)) {
            tutti_id_discard(&own);
        }
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "%d ranks have made an id for this grow, expected one to have called "
                          "tutti_comm_grow_id or ncclCommGetUniqueId",
                          makers);
    }
    return tutti_unique_id_decode(&id, &job->comm->members.unique_id, error);
}

static tutti_status grow(tutti_comm *parent, int ranks, const tutti_config *config,
                         tutti_comm **child, struct tutti_error *error)
{
    struct init_job *job;
    TUTTI_TRY(
        tutti_check_range("nranks", ranks, parent->members.ranks + 1, TUTTI_MAX_RANKS, error));
    TUTTI_TRY(child_job_create(parent, config, true, child, &job, error));
    job->comm->members.rank = parent->members.rank;
    job->comm->members.ranks = ranks;
    job->comm->members.needs_rendezvous = true;
    job->watch.parent = parent;
    expect_all(&job->watch);
    job->consult = fetch_grow_id;
    return tutti_group_add_task(&job->task, error);
}

tutti_status tutti_comm_grow(tutti_comm *parent, int ranks, const tutti_config *config,
                             tutti_comm **child)
{
    struct tutti_error error;
    return tutti_group_report(
        TUTTI_ENTERED(parent, &error, grow(parent, ranks, config, child, &error)), &error);
}
