#include "runtime/watchdog/watchdog.h"

#include <unistd.h>

#include "base/system.h"
#include "runtime/comm/comm.h"
#include "runtime/plan/signature.h"
#include "runtime/watchdog/hang_report.h"

/* A waiting kernel that shares its GPU in time slices may show nothing for that long. */
#define GAP_SECONDS 0.3

_Static_assert(sizeof(struct tutti_status_page) <= TUTTI_STATUS_LIMIT, "a lobby can show it");

/* The latest wait that any sentry has seen. Only the control thread uses it. */
static struct {
    uint64_t communicator;
    double time;
} latest_wait;

static void add(uint64_t *word, uint64_t amount)
{
    __atomic_store_n(word, tutti_peek(word) + amount, __ATOMIC_RELAXED);
}

void tutti_watchdog_log(struct tutti_watchdog *watchdog, const struct tutti_request *request)
{
    static const struct tutti_work unplanned;
    struct tutti_status_page *page = watchdog->page;
    uint64_t input = request->input.bytes;
    page->latest = tutti_signature_of(request, &unplanned);
    page->bytes += input > request->output.bytes ? input : request->output.bytes;
    add(tutti_is_collective(request->kind) ? &page->collectives : &page->others, 1);
}

/* Gives the seconds that a kernel has waited since the last round, and describes the wait. */
static double observe_kernel(struct tutti_watchdog *watchdog, struct tutti_wait *wait,
                             uint64_t *work)
{
    const tutti_comm *comm = watchdog->comm;
    const struct tutti_dev_comm *dev_comm = &comm->heaps.dev_comm;
    const struct tutti_stall *stall = &dev_comm->host_flags->stall;
    int64_t before = watchdog->waited;
    int64_t waited = (int64_t)tutti_peek(&stall->waited);
    if (waited <= before) {
        return 0;
    }
    watchdog->waited = waited;
    *work = tutti_peek(&stall->work);
    wait->signature =
        (struct tutti_pair){tutti_peek(&stall->signature.low), tutti_peek(&stall->signature.high)};
    wait->number = tutti_comm_number_of(comm, tutti_peek(&stall->sequence));
    for (uint32_t peer = 0; peer < dev_comm->ranks; peer++) {
        if ((int64_t)tutti_peek(&stall->awaited[peer]) > before && peer != dev_comm->rank) {
            tutti_ranks_add(&wait->awaited, tutti_mesh_name(comm->mesh, (int)peer));
        }
    }
    if (comm->network.bridge != NULL) {
        tutti_bridge_awaited(comm->network.bridge, &wait->awaited);
    }
    return (double)(waited - before) / 1e6;
}

/* Of the first round that sees a wait, some time may belong to earlier ones. */
static void time_wait(struct tutti_watchdog *watchdog, double now, double elapsed)
{
    struct tutti_status_page *page = watchdog->page;
    struct tutti_wait wait = {0};
    uint64_t work = 0;
    double seconds = observe_kernel(watchdog, &wait, &work);
    bool is_in_kernel = seconds > 0;
    if (!is_in_kernel && tutti_overlaps_observe(&watchdog->comm->overlaps, &wait, &work)) {
        seconds = elapsed < GAP_SECONDS ? elapsed : 0;
    }
    if (seconds == 0) {
        page->wait.seconds = now - watchdog->last_waiting < GAP_SECONDS ? page->wait.seconds : 0;
        return;
    }
    bool goes_on = work == watchdog->work && watchdog->last_waiting > 0;
    watchdog->wait_seconds = goes_on ? watchdog->wait_seconds + seconds : 0;
    watchdog->has_reported &= goes_on;
    watchdog->work = work;
    watchdog->is_in_kernel = is_in_kernel;
    watchdog->last_waiting = now;
    wait.seconds = watchdog->wait_seconds;
    page->wait = wait;
    page->waited += seconds;
}

static void heed_limits(struct tutti_watchdog *watchdog, double now)
{
    const int64_t *settings = watchdog->comm->settings.of;
    const struct tutti_wait *wait = &watchdog->page->wait;
    if (watchdog->last_waiting < now || watchdog->is_reporting || watchdog->has_timed_out) {
        return;
    }
    watchdog->has_timed_out =
        settings[TUTTI_SET_TIMEOUT] > 0 && wait->seconds >= (double)settings[TUTTI_SET_TIMEOUT];
    if (watchdog->has_timed_out ||
        (!watchdog->has_reported && wait->seconds >= (double)settings[TUTTI_SET_REPORT_AFTER])) {
        watchdog->has_reported = true;
        tutti_hang_report_start(watchdog->comm, wait, watchdog->has_timed_out,
                                &watchdog->is_reporting);
    }
}

static void note_elsewhere(struct tutti_status_page *page, double now)
{
    bool is_fresh = now - latest_wait.time < GAP_SECONDS;
    page->elsewhere =
        is_fresh && latest_wait.communicator != page->communicator ? latest_wait.communicator : 0;
    if (page->wait.seconds > 0) {
        latest_wait.communicator = page->communicator;
        latest_wait.time = now;
    }
}

static void spread_failure(tutti_comm *comm, struct tutti_error *failure)
{
    struct tutti_error error;
    if (tutti_peek(&comm->heaps.dev_comm.host_flags->gone) != 0 &&
        tutti_mesh_check_mismatch(comm->mesh, &error) != TUTTI_OK) {
        tutti_failure_raise(comm, &error);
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

static void make_round(struct tutti_timer *timer)
{
    struct tutti_watchdog *watchdog = (struct tutti_watchdog *)timer;
    struct tutti_status_page *page = watchdog->page;
    uint64_t calls = tutti_peek(&page->collectives) + tutti_peek(&page->others);
    double now = tutti_seconds();
    double elapsed = now - page->heartbeat;
    page->heartbeat = now;
    page->quiet = calls == watchdog->calls ? page->quiet + elapsed : 0;
    watchdog->calls = calls;
    if (page->failure.status == TUTTI_OK) {
        spread_failure(watchdog->comm, &page->failure);
    }
    time_wait(watchdog, now, elapsed);
    heed_limits(watchdog, now);
    note_elsewhere(page, now);
    note_end_of_graphs(watchdog->comm);
    tutti_finished_count_answer(&watchdog->finished_count, page,
                                page->wait.seconds > 0 && watchdog->is_in_kernel);
}

tutti_status tutti_watchdog_open(tutti_comm *comm, struct tutti_error *error)
{
    struct tutti_watchdog *watchdog = &comm->watchdog;
    TUTTI_TRY(tutti_status_page_create(&watchdog->page, &watchdog->descriptor, error));
    *watchdog->page = (struct tutti_status_page){.rank = comm->rank,
                                                 .ranks = comm->ranks,
                                                 .process = tutti_this_process(),
                                                 .communicator = comm->identity.name,
                                                 .heartbeat = tutti_seconds()};
    watchdog->comm = comm;
    watchdog->timer.on_tick = make_round;
    tutti_finished_count_open(&watchdog->finished_count, comm);
    return TUTTI_OK;
}

void tutti_watchdog_start(tutti_comm *comm)
{
    struct tutti_watchdog *watchdog = &comm->watchdog;
    /* What the self-test has waited is part of init. */
    watchdog->waited = (int64_t)tutti_peek(&comm->heaps.dev_comm.host_flags->stall.waited);
    watchdog->page->heartbeat = tutti_seconds();
    watchdog->page->version = TUTTI_STATUS_PAGE_VERSION;
    tutti_control_start_timer(&watchdog->timer);
}

bool tutti_watchdog_stop(struct tutti_watchdog *watchdog)
{
    tutti_control_stop_timer(&watchdog->timer);
    if (watchdog->page != NULL) {
        watchdog->page->version = 0;
    }
    return !watchdog->is_reporting && !watchdog->finished_count.counts;
}

void tutti_watchdog_close(struct tutti_watchdog *watchdog)
{
    if (watchdog->page != NULL) {
        tutti_status_page_destroy(watchdog->page, watchdog->descriptor);
    }
}
