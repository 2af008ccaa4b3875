#include "runtime/watch/sentry.h"

#include <unistd.h>

#include "base/system.h"
#include "runtime/comm.h"
#include "runtime/signature.h"
#include "runtime/watch/inquest.h"

/* A waiting kernel that shares its GPU in time slices may show nothing for that long. */
#define LULL_SECONDS 0.3

_Static_assert(sizeof(struct tutti_logbook) <= TUTTI_NOTICE_LIMIT, "a lobby can show it");

/* The latest wait that any sentry has seen. Only the control thread uses it. */
static struct {
    uint64_t communicator;
    double time;
} latest_wait;

static void add(uint64_t *word, uint64_t amount)
{
    __atomic_store_n(word, tutti_peek(word) + amount, __ATOMIC_RELAXED);
}

void tutti_sentry_log(struct tutti_sentry *sentry, const struct tutti_request *request)
{
    static const struct tutti_work unplanned;
    struct tutti_logbook *logbook = sentry->logbook;
    uint64_t input = request->input.bytes;
    logbook->latest = tutti_signature_of(request, &unplanned);
    logbook->bytes += input > request->output.bytes ? input : request->output.bytes;
    add(tutti_is_collective(request->kind) ? &logbook->collectives : &logbook->others, 1);
}

/* Gives the seconds that a kernel has waited since the last round, and describes the wait. */
static double observe_kernel(struct tutti_sentry *sentry, struct tutti_wait *wait, uint64_t *work)
{
    const tutti_comm *comm = sentry->comm;
    const struct tutti_world *world = &comm->heaps.world;
    const struct tutti_stall *stall = &world->mailbox->stall;
    int64_t before = sentry->waited;
    int64_t waited = (int64_t)tutti_peek(&stall->waited);
    if (waited <= before) {
        return 0;
    }
    sentry->waited = waited;
    *work = tutti_peek(&stall->work);
    wait->signature =
        (struct tutti_pair){tutti_peek(&stall->signature.low), tutti_peek(&stall->signature.high)};
    wait->number = tutti_comm_number_of(comm, tutti_peek(&stall->sequence));
    for (uint32_t peer = 0; peer < world->ranks; peer++) {
        if ((int64_t)tutti_peek(&stall->awaited[peer]) > before && peer != world->rank) {
            tutti_ranks_add(&wait->awaited, tutti_mesh_name(comm->mesh, (int)peer));
        }
    }
    if (comm->network.bridge != NULL) {
        tutti_bridge_awaited(comm->network.bridge, &wait->awaited);
    }
    return (double)(waited - before) / 1e6;
}

/* Of the first round that sees a wait, some time may belong to earlier ones. */
static void time_wait(struct tutti_sentry *sentry, double now, double elapsed)
{
    struct tutti_logbook *logbook = sentry->logbook;
    struct tutti_wait wait = {0};
    uint64_t work = 0;
    double seconds = observe_kernel(sentry, &wait, &work);
    bool is_in_kernel = seconds > 0;
    if (!is_in_kernel && tutti_overlaps_observe(&sentry->comm->overlaps, &wait, &work)) {
        seconds = elapsed < LULL_SECONDS ? elapsed : 0;
    }
    if (seconds == 0) {
        logbook->wait.seconds =
            now - sentry->last_waiting < LULL_SECONDS ? logbook->wait.seconds : 0;
        return;
    }
    bool goes_on = work == sentry->work && sentry->last_waiting > 0;
    sentry->wait_seconds = goes_on ? sentry->wait_seconds + seconds : 0;
    sentry->has_reported &= goes_on;
    sentry->work = work;
    sentry->is_in_kernel = is_in_kernel;
    sentry->last_waiting = now;
    wait.seconds = sentry->wait_seconds;
    logbook->wait = wait;
    logbook->waited += seconds;
}

static void heed_limits(struct tutti_sentry *sentry, double now)
{
    const int64_t *settings = sentry->comm->settings.of;
    const struct tutti_wait *wait = &sentry->logbook->wait;
    if (sentry->last_waiting < now || sentry->inquires || sentry->has_timed_out) {
        return;
    }
    sentry->has_timed_out =
        settings[TUTTI_SET_TIMEOUT] > 0 && wait->seconds >= (double)settings[TUTTI_SET_TIMEOUT];
    if (sentry->has_timed_out ||
        (!sentry->has_reported && wait->seconds >= (double)settings[TUTTI_SET_REPORT_AFTER])) {
        sentry->has_reported = true;
        tutti_inquest_start(sentry->comm, wait, sentry->has_timed_out, &sentry->inquires);
    }
}

static void note_elsewhere(struct tutti_logbook *logbook, double now)
{
    bool is_fresh = now - latest_wait.time < LULL_SECONDS;
    logbook->elsewhere = is_fresh && latest_wait.communicator != logbook->communicator
                             ? latest_wait.communicator
                             : 0;
    if (logbook->wait.seconds > 0) {
        latest_wait.communicator = logbook->communicator;
        latest_wait.time = now;
    }
}

static void spread_failure(tutti_comm *comm, struct tutti_error *failure)
{
    struct tutti_error error;
    if (tutti_peek(&comm->heaps.world.mailbox->gone) != 0 &&
        tutti_mesh_check_accord(comm->mesh, &error) != TUTTI_OK) {
        tutti_failure_impose(comm, &error);
    }
    if (tutti_failure_read(comm, false, &error) != TUTTI_OK) {
        *failure = error;
    }
}

/* A capture may begin at any moment, so the count is read again afterwards. */
static void note_end_of_graphs(const tutti_comm *comm)
{
    if (comm->network.bridge != NULL && comm->queue.graphs == 0) {
        tutti_bridge_set_graphs(comm->network.bridge, false);
        if (comm->queue.graphs > 0) {
            tutti_bridge_set_graphs(comm->network.bridge, true);
        }
    }
}

static void make_round(struct tutti_patrol *patrol)
{
    struct tutti_sentry *sentry = (struct tutti_sentry *)patrol;
    struct tutti_logbook *logbook = sentry->logbook;
    uint64_t calls = tutti_peek(&logbook->collectives) + tutti_peek(&logbook->others);
    double now = tutti_seconds();
    double elapsed = now - logbook->heartbeat;
    logbook->heartbeat = now;
    logbook->quiet = calls == sentry->calls ? logbook->quiet + elapsed : 0;
    sentry->calls = calls;
    if (logbook->failure.status == TUTTI_OK) {
        spread_failure(sentry->comm, &logbook->failure);
    }
    time_wait(sentry, now, elapsed);
    heed_limits(sentry, now);
    note_elsewhere(logbook, now);
    note_end_of_graphs(sentry->comm);
    tutti_teller_answer(&sentry->teller, logbook,
                        logbook->wait.seconds > 0 && sentry->is_in_kernel);
}

tutti_status tutti_sentry_open(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_sentry *sentry = &comm->sentry;
    TUTTI_TRY(tutti_logbook_create(&sentry->logbook, &sentry->descriptor, error));
    *sentry->logbook = (struct tutti_logbook){
        0, getpid(), comm->identity.name, comm->rank, comm->ranks, .heartbeat = tutti_seconds()};
    gethostname(sentry->logbook->host, sizeof sentry->logbook->host - 1);
    sentry->comm = comm;
    sentry->patrol.visit = make_round;
    tutti_teller_open(&sentry->teller, comm);
    return TUTTI_OK;
}

void tutti_sentry_post(tutti_comm *comm)
{
    struct tutti_sentry *sentry = &comm->sentry;
    /* What the self-test has waited is part of init. */
    sentry->waited = (int64_t)tutti_peek(&comm->heaps.world.mailbox->stall.waited);
    sentry->logbook->heartbeat = tutti_seconds();
    sentry->logbook->version = TUTTI_LOGBOOK_VERSION;
    tutti_control_patrol(&sentry->patrol);
}

bool tutti_sentry_dismiss(struct tutti_sentry *sentry)
{
    tutti_control_dismiss(&sentry->patrol);
    if (sentry->logbook != NULL) {
        sentry->logbook->version = 0;
    }
    return !sentry->inquires && !sentry->teller.counts;
}

void tutti_sentry_close(struct tutti_sentry *sentry)
{
    if (sentry->logbook != NULL) {
        tutti_logbook_destroy(sentry->logbook, sentry->descriptor);
    }
}
