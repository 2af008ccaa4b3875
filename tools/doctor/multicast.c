/* NVSwitch multicast, set up as a communicator does it, with a thread for each GPU. A GPU reports
 * support for it even when the fabric manager is in no state to give it. */
#include "ipc/memory/multicast.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/gpus.h"

static const char remedy[] =
    "Restart nvidia-fabricmanager and read its log; the GPUs may need a reset. Other jobs may "
    "also hold all the multicast objects. Until then, set NCCL_NVLS_ENABLE=0.";

struct multicast_test {
    struct tutti_identity identity;
    const struct gpu *gpus[TUTTI_NODE_RANKS];
    int ordinals[TUTTI_NODE_RANKS]; /* the ranks' names, so that a message names the GPU */
    int ranks;
    atomic_int started;
    atomic_bool failed;
    struct tutti_error failure; /* the first, which causes the others */
};

static void record_failure(struct multicast_test *test, const struct tutti_error *error)
{
    if (!atomic_exchange(&test->failed, true)) {
        test->failure = *error;
    }
}

static tutti_status check_others(void *context, struct tutti_error *error)
{
    const struct multicast_test *test = context;
    return test->failed ? TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "another GPU failed") : TUTTI_OK;
}

static tutti_status join_and_bind(struct multicast_test *test, int rank, struct tutti_mesh *mesh,
                                  struct tutti_error *error)
{
    const struct gpu *gpu = test->gpus[rank];
    struct tutti_multicast multicast = {0};
    struct tutti_error fallback;
    TUTTI_TRY_CUDA(error, cuCtxSetCurrent, gpu->context);
    /* The deadline of the whole check stands in for a timeout. */
    TUTTI_TRY(tutti_mesh_join(mesh, test->identity, test->ordinals, rank, test->ranks, INT32_MAX,
                              (struct tutti_cancel_check){check_others, test}, error));
    tutti_status status =
        tutti_multicast_create_over(&multicast, mesh, &gpu->segment, &fallback, error);
    tutti_multicast_release(&multicast);
    TUTTI_TRY(status);
    *error = fallback;
    return fallback.status;
}

static void *run_rank(void *argument)
{
    struct multicast_test *test = argument;
    struct tutti_mesh *mesh = NULL;
    struct tutti_error error;
    if (tutti_mesh_create(&mesh, &error) != TUTTI_OK ||
        join_and_bind(test, test->started++, mesh, &error) != TUTTI_OK) {
        record_failure(test, &error);
    }
    if (mesh != NULL) {
        tutti_mesh_destroy(mesh);
    }
    return NULL;
}

static void run_ranks(struct multicast_test *test)
{
    pthread_t threads[TUTTI_NODE_RANKS];
    struct tutti_error error;
    int running = 0;
    tutti_status status = tutti_random(&test->identity, sizeof test->identity, &error);
    while (status == TUTTI_OK && running < test->ranks) {
        status = tutti_thread_start(&threads[running], "tutti-doctor", run_rank, test, &error);
        running += status == TUTTI_OK;
    }
    if (status != TUTTI_OK) {
        record_failure(test, &error);
    }
    while (running > 0) {
        pthread_join(threads[--running], NULL);
    }
}

static void try_multicast(struct findings *findings, struct multicast_test *test)
{
    run_ranks(test);
    if (test->failed) {
        findings_problem(findings, remedy, "it is advertised, but cannot be set up: %s",
                         test->failure.text);
    } else {
        findings_ok(findings, "an object was created, and %d GPUs bound and mapped it",
                    test->ranks);
    }
}

void check_multicast(struct findings *findings, const struct gpu *gpus, int count)
{
    struct multicast_test test = {0};
    for (int index = 0; index < count && test.ranks < TUTTI_NODE_RANKS; index++) {
        if (gpus[index].has_multicast) {
            test.gpus[test.ranks] = &gpus[index];
            test.ordinals[test.ranks++] = gpus[index].ordinal;
        }
    }
    findings_begin(findings, "multicast", "setting up a multicast object");
    if (count == 1) {
        findings_ok(findings, "one GPU has no use for it");
    } else if (test.ranks < 2) {
        findings_note(findings,
                      "It takes NVSwitches and Hopper or newer GPUs. If the machine has those, "
                      "restart nvidia-fabricmanager.",
                      "the GPUs do not offer it, so collectives use plain stores");
    } else if (tutti_setting_value(TUTTI_SET_MULTICAST) == 0) {
        findings_note(findings, "Unset it, unless multicast is known to be broken.",
                      "%s is 0, so it is not used", tutti_setting_name(TUTTI_SET_MULTICAST));
    } else if (tutti_setting_value(TUTTI_SET_P2P_DISABLE)) {
        findings_note(findings, "Unset it, unless peer access is known to be broken.",
                      "%s is set, so it is not used", tutti_setting_name(TUTTI_SET_P2P_DISABLE));
    } else {
        try_multicast(findings, &test);
    }
}
