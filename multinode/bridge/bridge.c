/* The couriers' threads: how they take up a net op, how they wait, and how a failure ends them. */
#include "multinode/bridge/bridge.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "multinode/bridge/courier_state.h"

#define DEFER_SECONDS 0.5   /* that the first courier gets to report a mismatch of messages */
#define SPIN_SECONDS 2e-3   /* that a courier polls after its last work */
#define YIELD_SECONDS 50e-6 /* the same, if cores are short */
#define SLEEP_SECONDS 0.05  /* when nothing is expected; it must still notice a failed kernel */

struct courier {
    struct tutti_connections connections;
    struct tutti_bridge *bridge;
    pthread_t thread;
    struct tutti_courier_state state;
    bool has_messages;
    bool runs;
    atomic_bool sleeps;
} __attribute__((aligned(64)));

struct tutti_bridge {
    struct tutti_bridge_plan plan;
    struct tutti_acceptor acceptor;
    atomic_bool stopping;
    atomic_bool has_graphs;
    atomic_llong expected; /* net ops that have been launched, but not taken up */
    uint32_t opened;
    struct courier couriers[TUTTI_COURIER_LIMIT];
};

void tutti_bridge_fail(struct tutti_bridge *bridge, const struct tutti_error *cause)
{
    if (!tutti_acceptor_leave(&bridge->acceptor, cause)) {
        return;
    }
    bridge->stopping = true;
    for (uint32_t index = 0; index < bridge->opened; index++) {
        tutti_connections_wake(&bridge->couriers[index].connections);
    }
    __atomic_compare_exchange_n(&bridge->plan.host_flags->abort, &(uint64_t){0},
                                TUTTI_BRIDGE_FAILED, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

void tutti_bridge_leave(struct tutti_bridge *bridge, const char *reason)
{
    const struct tutti_net_config *config = &bridge->plan.config;
    const struct tutti_contact *own = &config->contacts[config->rank];
    struct tutti_error close_reason;
    tutti_error_set(&close_reason, TUTTI_ERROR_REMOTE, TUTTI_RANK_FORMAT " %s", config->rank,
                    own->process.pid, own->process.host, reason);
    tutti_bridge_fail(bridge, &close_reason);
}

/* A cause that comes from a peer is passed on as it is, so that it stays whole however far it
 * goes. */
static void fail(struct courier *courier, struct tutti_error *failure)
{
    struct tutti_bridge *bridge = courier->bridge;
    const struct tutti_mismatch *mismatch = &courier->connections.mismatch;
    /* The first courier finds a mismatch of messages too, and knows which message it is. */
    bool defers = mismatch->peer >= 0 && courier->has_messages && mismatch->message == 0;
    for (double end = tutti_seconds() + DEFER_SECONDS;
         defers && !bridge->stopping && tutti_seconds() < end;) {
        tutti_sleep(2e-3);
    }
    if (mismatch->peer >= 0) {
        bridge->plan.explain(bridge->plan.context, mismatch, failure);
    } else if (failure->status != TUTTI_ERROR_REMOTE && failure->status != TUTTI_ERROR_USAGE &&
               failure->status != TUTTI_ERROR_TIMEOUT) {
        tutti_error_explain(failure, "rank %d", bridge->plan.config.rank);
    }
    if (!bridge->stopping) {
        tutti_bridge_fail(bridge, failure);
        tutti_mesh_send_error(bridge->plan.mesh, failure);
    }
}

static void wake(struct courier *courier)
{
    if (courier->sleeps) {
        tutti_connections_wake(&courier->connections);
    }
}

static bool has_new_net_op(const struct courier *courier)
{
    const struct tutti_courier_state *state = &courier->state;
    return __atomic_load_n(&state->control->couriers[courier->connections.courier].ticket,
                           __ATOMIC_SEQ_CST) != state->ticket;
}

/* Every net op has a part for the first courier, which wakes the other couriers that have a
 * part. */
static void take_net_op(struct courier *courier)
{
    struct tutti_courier_state *state = &courier->state;
    const struct tutti_courier_control *control = state->control;
    state->ticket =
        __atomic_load_n(&control->couriers[courier->connections.courier].ticket, __ATOMIC_ACQUIRE);
    state->is_active = true;
    courier->connections.has_moved = true;
    courier->has_messages = control->net_op.signature.low == 0;
    if (courier->connections.courier == 0) {
        courier->bridge->expected -= courier->bridge->expected > 0;
        for (uint32_t index = 1; index < control->net_op.couriers; index++) {
            wake(&courier->bridge->couriers[index]);
        }
    }
    if (courier->has_messages) {
        tutti_courier_p2p_begin(state);
    } else {
        tutti_courier_collective_begin(state);
    }
}

/* How long to wait when nothing has moved for `idle` seconds. It adds a sixteenth to a wait, and at
 * most 0.1 ms to one of under a second. */
static double idle_wait(struct courier *courier, double idle)
{
    const struct tutti_bridge *bridge = courier->bridge;
    if (idle < (bridge->plan.spins ? SPIN_SECONDS : YIELD_SECONDS)) {
        if (!bridge->plan.spins || idle > YIELD_SECONDS) {
            sched_yield(); /* even with cores enough, the scheduler can put two threads on one */
        }
        return 0;
    }
    courier->sleeps = !courier->state.is_active;
    bool expects =
        courier->state.is_active || has_new_net_op(courier) || idle < 2 * SPIN_SECONDS ||
        (courier->connections.courier == 0 && (bridge->expected > 0 || bridge->has_graphs));
    double most = idle < 1 ? 100e-6 : 1e-3;
    return !expects ? SLEEP_SECONDS : idle / 16 < most ? idle / 16 : most;
}

static tutti_status work(struct courier *courier, double *since, struct tutti_error *error)
{
    struct tutti_courier_state *state = &courier->state;
    struct tutti_connections *connections = &courier->connections;
    connections->has_moved = false;
    if (!state->is_active && has_new_net_op(courier)) {
        take_net_op(courier);
    }
    if (state->is_active) {
        TUTTI_TRY(courier->has_messages ? tutti_courier_p2p_advance(state, error)
                                        : tutti_courier_collective_advance(state, error));
    }
    double seconds = connections->has_moved ? 0 : idle_wait(courier, tutti_seconds() - *since);
    TUTTI_TRY(tutti_connections_run(connections, seconds, error));
    if (seconds > 0) {
        courier->sleeps = false;
    }
    *since = connections->has_moved ? tutti_seconds() : *since;
    return TUTTI_OK;
}

static void *run(void *argument)
{
    struct courier *courier = argument;
    struct tutti_bridge *bridge = courier->bridge;
    struct tutti_error error;
    double since = 0;
    prctl(PR_SET_TIMERSLACK,
          1000); /* nanoseconds; the default would stretch every sleep by 50 us */
    while (!bridge->stopping) {
        if (__atomic_load_n(&bridge->plan.host_flags->cause, __ATOMIC_ACQUIRE) != TUTTI_HEALTHY) {
            bridge->plan.explain(bridge->plan.context, NULL, &error);
            tutti_bridge_fail(bridge, &error);
        } else if (work(courier, &since, &error) != TUTTI_OK) {
            fail(courier, &error);
            break;
        }
    }
    tutti_connections_cut(&courier->connections);
    return NULL;
}

static tutti_status open_courier(struct tutti_bridge *bridge, uint32_t index,
                                 struct tutti_error *error)
{
    const struct tutti_bridge_plan *plan = &bridge->plan;
    struct courier *courier = &bridge->couriers[index];
    courier->bridge = bridge;
    courier->connections.config = &plan->config;
    courier->connections.acceptor = &bridge->acceptor;
    courier->connections.stopping = &bridge->stopping;
    courier->connections.courier = index;
    courier->state.control = plan->control;
    courier->state.connections = &courier->connections;
    courier->state.couriers = plan->couriers;
    courier->state.flows = calloc(2 * (size_t)plan->config.ranks, sizeof *courier->state.flows);
    bridge->opened++;
    TUTTI_TRY(tutti_connections_open(&courier->connections, error));
    return courier->state.flows != NULL ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
}

tutti_status tutti_bridge_open(struct tutti_bridge **bridge, const struct tutti_bridge_plan *plan,
                               struct tutti_error *error)
{
    struct tutti_bridge *made = aligned_alloc(_Alignof(struct tutti_bridge), sizeof *made);
    if (made == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    *bridge = memset(made, 0, sizeof *made);
    made->plan = *plan;
    tutti_acceptor_open(&made->acceptor, plan->listener, plan->identity, plan->status_file);
    for (uint32_t index = 0; index < plan->couriers; index++) {
        TUTTI_TRY(open_courier(made, index, error));
    }
    for (struct courier *courier = made->couriers; courier < made->couriers + made->opened;
         courier++) {
        TUTTI_TRY(tutti_thread_start(&courier->thread, "tutti-courier", run, courier, error));
        courier->runs = true;
        if (plan->cpus != NULL) {
            pthread_setaffinity_np(courier->thread, sizeof *plan->cpus, plan->cpus);
        }
    }
    return TUTTI_OK;
}

/* While graphs exist a net op may be a captured one, which may never come, so none is counted. */
void tutti_bridge_expect(struct tutti_bridge *bridge, uint32_t net_ops)
{
    if (!bridge->has_graphs) {
        bridge->expected += net_ops;
    }
    wake(&bridge->couriers[0]);
}

void tutti_bridge_set_graphs(struct tutti_bridge *bridge, bool any_alive)
{
    bridge->has_graphs = any_alive;
    if (any_alive) {
        bridge->expected = 0;
        wake(&bridge->couriers[0]);
    }
}

const struct tutti_error *tutti_bridge_failure(const struct tutti_bridge *bridge)
{
    return &bridge->acceptor.close_reason;
}

void tutti_bridge_awaited(const struct tutti_bridge *bridge, struct tutti_ranks *ranks)
{
    for (uint32_t index = 0; index < bridge->opened; index++) {
        for (int word = 0; word < TUTTI_RANK_WORDS; word++) {
            ranks->bits[word] |= bridge->couriers[index].connections.awaited[word];
        }
    }
}

int64_t tutti_bridge_connections(const struct tutti_bridge *bridge)
{
    int64_t total = 0;
    for (uint32_t index = 0; index < bridge->opened; index++) {
        total += bridge->couriers[index].connections.opened;
    }
    return total;
}

int64_t tutti_bridge_bytes_sent(const struct tutti_bridge *bridge)
{
    int64_t total = 0;
    for (uint32_t index = 0; index < bridge->opened; index++) {
        total += bridge->couriers[index].connections.sent;
    }
    return total;
}

void tutti_bridge_close(struct tutti_bridge *bridge)
{
    if (bridge == NULL) {
        return;
    }
    tutti_bridge_leave(bridge, "destroyed its communicator");
    for (uint32_t index = 0; index < bridge->opened; index++) {
        if (bridge->couriers[index].runs) {
            pthread_join(bridge->couriers[index].thread, NULL);
        }
    }
    for (uint32_t index = 0; index < bridge->opened; index++) {
        tutti_connections_close(&bridge->couriers[index].connections);
        free(bridge->couriers[index].state.flows);
    }
    tutti_acceptor_close(&bridge->acceptor);
    free(bridge);
}
