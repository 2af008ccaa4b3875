/*
 * Seeded jobs of random calls, in each of which one thing may go wrong at a random moment. A call
 * that succeeds must be right, one that fails must have the right cause, and none may hang.
 * TEST_JOBS is their number, and TEST_SEED that of the first.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/calls.h"
#include "tests/support/faults.h"
#include "tests/support/network.h"

enum {
    CALLS = 24,
    RANK_LIMIT = 5,
    COUNT_LIMIT = 1 << 16,
    ROOM = RANK_LIMIT * COUNT_LIMIT,
    PASS_ROUND = COLLECTIVES /* each rank sends to the one `root` places on */
};

enum mishap {
    NOTHING,
    KILL,
    KILL_IN_INIT,
    STOP,
    ABORT,
    MISMATCH,
    CUT,
    MISHAPS
};

static const char *const mishap_names[] = {"nothing",  "a kill",     "a kill in init", "a stop",
                                           "an abort", "a mismatch", "a cut"};

struct plot {
    uint64_t seed;
    enum mishap mishap;
    int victim;
    int at_call;
    double delay; /* from the start of that call */
};

struct actor {
    struct rank *rank;
    const struct plot *plot;
    int32_t *buffers[2];
    int32_t *image;
    pthread_t saboteur;
    bool has_saboteur;
};

static int32_t element(int rank, int call, size_t index)
{
    return (int32_t)((((size_t)rank + 1) * 7919 + (size_t)call * 104729 + index * 31) % 1000003);
}

static size_t output_count(const struct call *call, const struct rank *rank)
{
    bool is_rooted = call->collective == REDUCE || call->collective == GATHER;
    bool has_pieces = call->collective == ALL_GATHER || call->collective == GATHER ||
                      call->collective == ALL_TO_ALL;
    if (call->collective == BARRIER || (is_rooted && call->root != rank->number)) {
        return 0;
    }
    return call->count * (has_pieces ? (size_t)rank->ranks : 1);
}

static int32_t expected(const struct call *call, int number, const struct rank *rank, size_t index)
{
    size_t own = (size_t)rank->number * call->count;
    int32_t sum = 0;
    switch ((int)call->collective) {
    case BROADCAST:
        return element(call->root, number, index);
    case SCATTER:
        return element(call->root, number, own + index);
    case ALL_GATHER:
    case GATHER:
        return element((int)(index / call->count), number, index % call->count);
    case ALL_TO_ALL:
        return element((int)(index / call->count), number, own + index % call->count);
    case PASS_ROUND:
        return element((rank->number + rank->ranks - call->root) % rank->ranks, number, index);
    default:
        for (int other = 0; other < rank->ranks; other++) {
            sum += element(other, number, index + (call->collective == REDUCE_SCATTER ? own : 0));
        }
        return sum;
    }
}

static tutti_status issue(const struct actor *actor, const struct call *call)
{
    const struct rank *rank = actor->rank;
    if ((int)call->collective != PASS_ROUND) {
        return call_issue(rank->comm, call, actor->buffers[0], actor->buffers[1], TUTTI_SUM,
                          rank->stream);
    }
    CHECK_OK(tutti_group_begin());
    tutti_send(rank->comm, actor->buffers[0], call->count, TUTTI_INT32,
               (rank->number + call->root) % rank->ranks, rank->stream);
    tutti_receive(rank->comm, actor->buffers[1], call->count, TUTTI_INT32,
                  (rank->number + rank->ranks - call->root) % rank->ranks, rank->stream);
    return tutti_group_end();
}

static tutti_status run_call(const struct actor *actor, const struct call *call, int number)
{
    const struct rank *rank = actor->rank;
    size_t inputs = call->count * (size_t)rank->ranks;
    size_t outputs = output_count(call, rank);
    for (size_t index = 0; index < inputs; index++) {
        actor->image[index] = element(rank->number, number, index);
    }
    buffer_copy(rank, actor->buffers[0], actor->image, inputs * sizeof(int32_t));
    tutti_status status = outcome_of(rank, rank->comm, issue(actor, call));
    buffer_copy(rank, actor->image, actor->buffers[1], outputs * sizeof(int32_t));
    for (size_t index = 0; index < outputs && status == TUTTI_OK; index++) {
        CHECK(actor->image[index] == expected(call, number, rank, index));
    }
    return status;
}

static void *sabotage(void *argument)
{
    const struct actor *actor = argument;
    const struct plot *plot = actor->plot;
    tutti_sleep(plot->delay);
    if (plot->mishap == STOP) {
        rank_stop(plot->delay * 50);
    } else if (plot->mishap == ABORT) {
        CHECK_OK(tutti_comm_abort(actor->rank->comm));
    } else if (plot->mishap == CUT) {
        network_plug(actor->rank->nodes[plot->victim] - 'a', false);
    } else {
        rank_die(actor->rank);
    }
    return NULL;
}

static void set_saboteur(struct actor *actor)
{
    enum mishap mishap = actor->plot->mishap;
    if (actor->rank->number == actor->plot->victim && mishap != NOTHING && mishap != MISMATCH) {
        CHECK(pthread_create(&actor->saboteur, NULL, sabotage, actor) == 0);
        actor->has_saboteur = true;
    }
}

static struct call draw_call(uint64_t *common, int ranks)
{
    struct call call = {random_next(common) % (PASS_ROUND + 1), .type = TUTTI_INT32};
    uint64_t most = (uint64_t)COUNT_LIMIT >> random_next(common) % 16;
    call.count = random_next(common) % (most - 1);
    call.root = (int)(random_next(common) % (uint64_t)ranks);
    return call;
}

static tutti_status run_calls(struct actor *actor)
{
    const struct plot *plot = actor->plot;
    uint64_t common = plot->seed;
    uint64_t own = plot->seed ^ (uint64_t)(actor->rank->number + 1) << 32;
    for (int number = 0; number < CALLS; number++) {
        struct call call = draw_call(&common, actor->rank->ranks);
        if (number == plot->at_call && plot->mishap == MISMATCH) {
            call.collective %= BARRIER;
            call.count += actor->rank->number == plot->victim;
        } else if (number == plot->at_call && plot->mishap != KILL_IN_INIT) {
            set_saboteur(actor);
        }
        tutti_sleep(random_next(&own) % 4 == 0 ? (double)(random_next(&own) % 2000) * 1e-6 : 0);
        TUTTI_TRY(run_call(actor, &call, number));
    }
    return plot->mishap == MISMATCH ? comm_await_failure(actor->rank->comm, 30) : TUTTI_OK;
}

/* The calls may all have ended before the mishap. */
static void check_cause(const struct actor *actor, tutti_status status, const char *victim)
{
    const struct plot *plot = actor->plot;
    if (plot->mishap == MISMATCH) {
        CHECK_STATUS(status, TUTTI_ERROR_USAGE, "ranks disagree");
    } else if (plot->mishap == NOTHING || plot->mishap == STOP) {
        CHECK_OK(status);
    } else if (status != TUTTI_OK && plot->mishap == CUT) {
        CHECK_STATUS(status, TUTTI_ERROR_REMOTE, last_error_has("reached") ? "reached" : "silent");
    } else if (status != TUTTI_OK && actor->rank->number != plot->victim) {
        CHECK_STATUS(status, TUTTI_ERROR_REMOTE, victim);
    }
}

static void go_on_without_the_victim(const struct actor *actor)
{
    tutti_comm *survivors;
    CHECK_OK(tutti_comm_shrink(actor->rank->comm, &actor->plot->victim, 1, NULL, &survivors));
    check_sum_in(actor->rank, survivors, actor->buffers[0], COUNT_LIMIT);
    CHECK_OK(tutti_comm_destroy(survivors));
}

/* Nobody can tell a rank that dies before it has said a word from one that is yet to start. */
static void chaos_body(struct rank *rank)
{
    static int32_t image[ROOM];
    const struct plot *plot = rank->argument;
    struct actor actor = {
        rank,
        plot,
        {buffer_allocate(rank, sizeof image), buffer_allocate(rank, sizeof image)},
        .image = image};
    bool is_victim = rank->number == plot->victim;
    tutti_id id = rank_share_id(rank);
    const char *victim = rank_name(rank, plot->victim);
    if (plot->mishap == KILL_IN_INIT) {
        set_saboteur(&actor);
    }
    tutti_status status = tutti_comm_create(&rank->comm, &id, rank->number, rank->ranks, NULL);
    CHECK_OK(plot->mishap == KILL_IN_INIT ? TUTTI_OK : status);
    if (status == TUTTI_OK) {
        status = run_calls(&actor);
        check_cause(&actor, status, plot->mishap == KILL_IN_INIT ? "" : victim);
    }
    if (actor.has_saboteur) {
        pthread_join(actor.saboteur, NULL);
    }
    if (!is_victim && (plot->mishap == KILL || plot->mishap == ABORT)) {
        go_on_without_the_victim(&actor);
    }
    if (plot->mishap == MISMATCH) {
        rank_barrier(rank);
    }
    CHECK_OK(is_victim && plot->mishap == ABORT ? TUTTI_OK : tutti_comm_destroy(rank->comm));
    rank->comm = NULL;
    buffer_free(rank, actor.buffers[0]);
    buffer_free(rank, actor.buffers[1]);
}

static struct plot draw_plot(uint64_t seed, int ranks, bool can_cut)
{
    struct plot plot = {.seed = random_next(&seed)};
    plot.mishap = random_next(&seed) % (can_cut ? MISHAPS : CUT);
    plot.victim = (int)(random_next(&seed) % (uint64_t)ranks);
    plot.at_call = (int)(random_next(&seed) % CALLS);
    plot.delay = (double)(random_next(&seed) % 3000) * (plot.mishap == KILL_IN_INIT ? 1e-5 : 1e-6);
    return plot;
}

static enum mishap run_job(uint64_t seed)
{
    const char *const layouts[] = {NULL, NULL, NULL, "ab", "aab", "aabb", "abca", "abcd", "babac"};
    const char *const settings[] = {"TUTTI_PROTOCOL=auto", "TUTTI_PROTOCOL=packet",
                                    "TUTTI_IO_URING=0", "TUTTI_COURIERS=2"};
    uint64_t state = seed;
    const char *nodes = layouts[random_next(&state) % TUTTI_COUNT(layouts)];
    int ranks =
        nodes != NULL ? (int)strlen(nodes) : 2 + (int)(random_next(&state) % (RANK_LIMIT - 1));
    struct plot plot = draw_plot(random_next(&state), ranks, nodes != NULL && network_exists());
    printf("seed %d: %s for rank %d of %d, on %s\n", (int)seed, mishap_names[plot.mishap],
           plot.victim, ranks, nodes != NULL ? nodes : "one node");
    job_run((struct job){
        ranks,
        chaos_body,
        &plot,
        {"TUTTI_HEAP_BYTES=2M", "TUTTI_DEPOT_BYTES=256K", "TUTTI_SILENCE_TIMEOUT=3",
         plot.mishap == KILL_IN_INIT ? "TUTTI_INIT_TIMEOUT=2" : "TUTTI_INIT_TIMEOUT=3600",
         settings[random_next(&state) % TUTTI_COUNT(settings)]},
        .bare = true,
        .doomed = (uint32_t)(plot.mishap == KILL || plot.mishap == KILL_IN_INIT) << plot.victim,
        .warning = plot.mishap == NOTHING || plot.mishap == STOP ? NULL : "",
        .nodes = nodes});
    if (plot.mishap == CUT && nodes != NULL) {
        network_plug(nodes[plot.victim] - 'a', true);
    }
    return plot.mishap;
}

static long setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text != NULL ? strtol(text, NULL, 10) : otherwise;
}

TEST(no_job_hangs_crashes_or_is_wrong_in_silence)
{
    int counts[MISHAPS] = {0};
    long first = setting("TEST_SEED", 1);
    SKIP_UNDER_MPS();
    setenv("TEST_SECONDS", "60", 0);
    for (long seed = first; seed < first + setting("TEST_JOBS", 60); seed++) {
        counts[run_job((uint64_t)seed)]++;
    }
    for (int mishap = 0; mishap < MISHAPS; mishap++) {
        printf("%d jobs with %s\n", counts[mishap], mishap_names[mishap]);
    }
}

TEST_MAIN(cmocka_unit_test(no_job_hangs_crashes_or_is_wrong_in_silence))
