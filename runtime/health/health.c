#include "runtime/health/health.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "runtime/comm/comm.h"
#include "runtime/plan/signature.h"

static tutti_status explain_sizes(const tutti_comm *comm, const struct tutti_mismatch *mismatch,
                                  struct tutti_error *error)
{
    char which[40] = "a message";
    if (mismatch->message != 0) {
        snprintf(which, sizeof which, "message %" PRIu64, mismatch->message);
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                      "ranks disagree on %s between them: rank %d receives %" PRIu64
                      " bytes, but rank %d sent %" PRIu64,
                      which, comm->rank, mismatch->ours.signature.high, mismatch->peer,
                      mismatch->theirs.signature.high);
}

static tutti_status explain_mismatch(const tutti_comm *comm, const struct tutti_mismatch *mismatch,
                                     struct tutti_error *error)
{
    char ours[TUTTI_CALL_TEXT];
    char theirs[TUTTI_CALL_TEXT];
    bool plan = false;
    if (mismatch->ours.signature.low == 0) {
        return explain_sizes(comm, mismatch, error);
    }
    do {
        tutti_signature_describe(mismatch->ours.signature, plan, ours, sizeof ours);
        tutti_signature_describe(mismatch->theirs.signature, plan, theirs, sizeof theirs);
        plan = !plan;
    } while (plan && strcmp(ours, theirs) == 0);
    char which[48] = "";
    if (mismatch->theirs.sequence != mismatch->ours.sequence) {
        snprintf(which, sizeof which, " as collective %" PRIu64,
                 tutti_comm_number_of(comm, mismatch->theirs.sequence));
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                      "ranks disagree on collective %" PRIu64
                      ": rank %d called %s, but rank %d called %s%s",
                      tutti_comm_number_of(comm, mismatch->ours.sequence), comm->rank, ours,
                      mismatch->peer, theirs, which);
}

/* What has ended a wait through the abort word, or will end the next one. */
static tutti_status find_outside_cause(const tutti_comm *comm, uint64_t cause,
                                       struct tutti_error *error)
{
    uint64_t abort = tutti_peek(&comm->heaps.dev_comm.host_flags->abort);
    if (comm->host_error.is_given) {
        *error = comm->host_error.cause;
        return error->status;
    }
    if (cause == TUTTI_BRIDGE_FAILED || abort == TUTTI_BRIDGE_FAILED) {
        *error = *tutti_bridge_failure(comm->network.bridge);
        return error->status;
    }
    const struct tutti_status_page *own = comm->watchdog.page;
    return cause == TUTTI_HEALTHY && abort != TUTTI_ABORTED
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_REMOTE,
                            TUTTI_RANK_FORMAT " revoked or aborted its communicator", own->rank,
                            own->process.pid, own->process.host);
}

/* The first cause, in words that are the same on every rank that it reaches. */
static tutti_status find_cause(const tutti_comm *comm, uint64_t cause, bool may_wait,
                               struct tutti_error *error)
{
    const struct tutti_host_flags *host_flags = comm->heaps.dev_comm.host_flags;
    switch (cause) {
    case TUTTI_SIGNATURE_DIFFERS:
    case TUTTI_SIZE_DIFFERS:
    case TUTTI_OVERLAP_DIFFERS:
        return explain_mismatch(
            comm,
            &(struct tutti_mismatch){tutti_mesh_name(comm->mesh, (int)host_flags->peer),
                                     {host_flags->ours, host_flags->sequence, 0},
                                     {host_flags->theirs, host_flags->sequence, 0},
                                     host_flags->theirs.low},
            error);
    case TUTTI_PEER_GONE:
    case TUTTI_PEER_QUIT:
        return tutti_mesh_await_reason(comm->mesh, (int)host_flags->peer, may_wait, error)
                   ? error->status
                   : TUTTI_OK;
    default:
        return find_outside_cause(comm, cause, error);
    }
}

tutti_status tutti_failure_read(tutti_comm *comm, bool may_wait, struct tutti_error *error)
{
    const struct tutti_host_flags *host_flags = comm->heaps.dev_comm.host_flags;
    uint64_t cause = tutti_peek(&host_flags->cause);
    char call[TUTTI_CALL_TEXT];
    if (find_cause(comm, cause, may_wait, error) == TUTTI_OK) {
        return TUTTI_OK;
    }
    tutti_mesh_send_error(comm->mesh, error);
    if (comm->network.bridge != NULL) {
        tutti_bridge_fail(comm->network.bridge, error);
    }
    if (cause == TUTTI_HEALTHY || error->status == TUTTI_ERROR_USAGE ||
        error->status == TUTTI_ERROR_TIMEOUT) {
        return error->status;
    }
    tutti_call_describe(host_flags->ours, tutti_comm_number_of(comm, host_flags->sequence), call,
                        sizeof call);
    return tutti_error_explain(error, "rank %d failed in %s", comm->rank, call);
}

bool tutti_failure_is_more_than_abort(const tutti_comm *comm)
{
    uint64_t cause = tutti_peek(&comm->heaps.dev_comm.host_flags->cause);
    return comm->host_error.is_given || (cause != TUTTI_HEALTHY && cause != TUTTI_ABORTED);
}

void tutti_failure_raise(tutti_comm *comm, const struct tutti_error *cause)
{
    if (!atomic_exchange(&comm->host_error.is_claimed, true)) {
        comm->host_error.cause = *cause;
        comm->host_error.is_given = true;
        __atomic_compare_exchange_n(&comm->heaps.dev_comm.host_flags->abort, &(uint64_t){0},
                                    TUTTI_HOST_ERROR, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    }
}

void tutti_failure_for_peers(const tutti_comm *comm, const struct tutti_mismatch *mismatch,
                             struct tutti_error *error)
{
    error->status =
        mismatch != NULL
            ? explain_mismatch(comm, mismatch, error)
            : find_cause(comm, tutti_peek(&comm->heaps.dev_comm.host_flags->cause), true, error);
}
