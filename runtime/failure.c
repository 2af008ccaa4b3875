#include "runtime/failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "runtime/comm.h"
#include "runtime/signature.h"

static tutti_status explain_sizes(const tutti_comm *comm, const struct tutti_dispute *dispute,
                                  struct tutti_error *error)
{
    char which[40] = "a message";
    if (dispute->message != 0) {
        snprintf(which, sizeof which, "message %" PRIu64, dispute->message);
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                      "ranks disagree on %s between them: rank %d receives %" PRIu64
                      " bytes, but rank %d sent %" PRIu64,
                      which, comm->rank, dispute->ours.signature.high, dispute->peer,
                      dispute->theirs.signature.high);
}

static tutti_status explain_dispute(const tutti_comm *comm, const struct tutti_dispute *dispute,
                                    struct tutti_error *error)
{
    char ours[TUTTI_CALL_TEXT];
    char theirs[TUTTI_CALL_TEXT];
    bool plan = false;
    if (dispute->ours.signature.low == 0) {
        return explain_sizes(comm, dispute, error);
    }
    do {
        tutti_signature_describe(dispute->ours.signature, plan, ours, sizeof ours);
        tutti_signature_describe(dispute->theirs.signature, plan, theirs, sizeof theirs);
        plan = !plan;
    } while (plan && strcmp(ours, theirs) == 0);
    char which[48] = "";
    if (dispute->theirs.sequence != dispute->ours.sequence) {
        snprintf(which, sizeof which, " as collective %" PRIu64,
                 tutti_comm_number_of(comm, dispute->theirs.sequence));
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                      "ranks disagree on collective %" PRIu64
                      ": rank %d called %s, but rank %d called %s%s",
                      tutti_comm_number_of(comm, dispute->ours.sequence), comm->rank, ours,
                      dispute->peer, theirs, which);
}

/* What has ended a wait through the abort word, or will end the next one. */
static tutti_status find_outside_cause(const tutti_comm *comm, uint64_t cause,
                                       struct tutti_error *error)
{
    uint64_t abort = tutti_peek(&comm->heaps.world.mailbox->abort);
    if (comm->verdict.is_given) {
        *error = comm->verdict.cause;
        return error->status;
    }
    if (cause == TUTTI_BRIDGE_FAILED || abort == TUTTI_BRIDGE_FAILED) {
        *error = *tutti_bridge_failure(comm->network.bridge);
        return error->status;
    }
    const struct tutti_logbook *own = comm->sentry.logbook;
    return cause == TUTTI_HEALTHY && abort != TUTTI_ABORTED
               ? TUTTI_OK
               : TUTTI_FAIL(error, TUTTI_ERROR_REMOTE,
                            TUTTI_RANK_FORMAT " revoked or aborted its communicator", own->rank,
                            own->process, own->host);
}

/* The first cause, in words that are the same on every rank that it reaches. */
static tutti_status find_cause(const tutti_comm *comm, uint64_t cause, bool may_wait,
                               struct tutti_error *error)
{
    const struct tutti_mailbox *mailbox = comm->heaps.world.mailbox;
    switch (cause) {
    case TUTTI_SIGNATURE_DIFFERS:
    case TUTTI_SIZE_DIFFERS:
    case TUTTI_OVERLAP_DIFFERS:
        return explain_dispute(
            comm,
            &(struct tutti_dispute){tutti_mesh_name(comm->mesh, (int)mailbox->peer),
                                    {mailbox->ours, mailbox->sequence, 0},
                                    {mailbox->theirs, mailbox->sequence, 0},
                                    mailbox->theirs.low},
            error);
    case TUTTI_PEER_GONE:
    case TUTTI_PEER_QUIT:
        return tutti_mesh_learn_fate(comm->mesh, (int)mailbox->peer, may_wait, error)
                   ? error->status
                   : TUTTI_OK;
    default:
        return find_outside_cause(comm, cause, error);
    }
}

tutti_status tutti_failure_read(tutti_comm *comm, bool may_wait, struct tutti_error *error)
{
    const struct tutti_mailbox *mailbox = comm->heaps.world.mailbox;
    uint64_t cause = tutti_peek(&mailbox->cause);
    char call[TUTTI_CALL_TEXT];
    if (find_cause(comm, cause, may_wait, error) == TUTTI_OK) {
        return TUTTI_OK;
    }
    tutti_mesh_raise_alarm(comm->mesh, error);
    if (comm->network.bridge != NULL) {
        tutti_bridge_fail(comm->network.bridge, error);
    }
    if (cause == TUTTI_HEALTHY || error->status == TUTTI_ERROR_USAGE ||
        error->status == TUTTI_ERROR_TIMEOUT) {
        return error->status;
    }
    tutti_call_describe(mailbox->ours, tutti_comm_number_of(comm, mailbox->sequence), call,
                        sizeof call);
    return tutti_error_explain(error, "rank %d failed in %s", comm->rank, call);
}

bool tutti_failure_is_more_than_abort(const tutti_comm *comm)
{
    uint64_t cause = tutti_peek(&comm->heaps.world.mailbox->cause);
    return comm->verdict.is_given || (cause != TUTTI_HEALTHY && cause != TUTTI_ABORTED);
}

void tutti_failure_impose(tutti_comm *comm, const struct tutti_error *cause)
{
    if (!atomic_exchange(&comm->verdict.is_claimed, true)) {
        comm->verdict.cause = *cause;
        comm->verdict.is_given = true;
        __atomic_compare_exchange_n(&comm->heaps.world.mailbox->abort, &(uint64_t){0},
                                    TUTTI_CONDEMNED, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    }
}

void tutti_failure_for_peers(const tutti_comm *comm, const struct tutti_dispute *dispute,
                             struct tutti_error *error)
{
    error->status =
        dispute != NULL
            ? explain_dispute(comm, dispute, error)
            : find_cause(comm, tutti_peek(&comm->heaps.world.mailbox->cause), true, error);
}
