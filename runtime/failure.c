#include "runtime/failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/comm.h"

enum {
    CALL_TEXT = 128
};

static uint64_t number_of(const tutti_comm *comm, uint64_t sequence)
{
    return sequence - comm->first_sequence + 1;
}

/* A neighbour whose bridge has failed says why on its socket, which its quit word may overtake. */
static void describe_peer(const tutti_comm *comm, char *text, size_t capacity)
{
    const struct tutti_mailbox *mailbox = comm->heaps.world.mailbox;
    if (mailbox->cause == TUTTI_PEER_QUIT && tutti_comm_spans_nodes(comm)) {
        tutti_mesh_await_farewell(comm->mesh, (int)mailbox->peer);
    }
    tutti_mesh_describe(comm->mesh, (int)mailbox->peer, text, capacity);
}

static tutti_status explain_dispute(const tutti_comm *comm, const struct tutti_dispute *dispute,
                                    struct tutti_error *error)
{
    char ours[CALL_TEXT];
    char theirs[CALL_TEXT];
    bool plan = false;
    if (dispute->ours.signature.low == 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "rank %d receives %" PRIu64 " bytes, but rank %d sent %" PRIu64,
                          comm->rank, dispute->ours.signature.high, dispute->peer,
                          dispute->theirs.signature.high);
    }
    do {
        tutti_signature_describe(dispute->ours.signature, plan, ours, sizeof ours);
        tutti_signature_describe(dispute->theirs.signature, plan, theirs, sizeof theirs);
        plan = !plan;
    } while (plan && strcmp(ours, theirs) == 0);
    char which[48] = "";
    if (dispute->theirs.sequence != dispute->ours.sequence) {
        snprintf(which, sizeof which, " as collective %" PRIu64,
                 number_of(comm, dispute->theirs.sequence));
    }
    return TUTTI_FAIL(
        error, TUTTI_ERROR_USAGE,
        "ranks disagree on collective %" PRIu64 ": rank %d called %s, but rank %d called %s%s",
        number_of(comm, dispute->ours.sequence), comm->rank, ours, dispute->peer, theirs, which);
}

tutti_status tutti_failure_read(const tutti_comm *comm, struct tutti_error *error)
{
    const struct tutti_mailbox *mailbox = comm->heaps.world.mailbox;
    uint64_t cause = __atomic_load_n(&mailbox->cause, __ATOMIC_ACQUIRE);
    if (cause == TUTTI_HEALTHY) {
        return TUTTI_OK;
    }
    char call[CALL_TEXT + 40] = "a send or receive, or a wait for a signal";
    char peer[sizeof error->text];
    struct tutti_dispute dispute = {tutti_mesh_name(comm->mesh, (int)mailbox->peer),
                                    {mailbox->ours, mailbox->sequence, 0},
                                    {mailbox->theirs, mailbox->sequence, 0}};
    if (mailbox->ours.low != 0) {
        int used = snprintf(call, sizeof call, "collective %" PRIu64 ", ",
                            number_of(comm, mailbox->sequence));
        tutti_signature_describe(mailbox->ours, false, call + used, sizeof call - (size_t)used);
    }
    describe_peer(comm, peer, sizeof peer);
    switch (cause) {
    case TUTTI_SIGNATURE_DIFFERS:
    case TUTTI_SIZE_DIFFERS:
    case TUTTI_OVERLAP_DIFFERS:
        return explain_dispute(comm, &dispute, error);
    case TUTTI_PEER_GONE:
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "%s, while rank %d waited for it in %s", peer,
                          comm->rank, call);
    case TUTTI_PEER_QUIT:
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE,
                          "rank %d waited in %s for a rank that had given up: %s", comm->rank, call,
                          peer);
    case TUTTI_BRIDGE_FAILED:
        *error = *tutti_bridge_failure(comm->network.bridge);
        return tutti_error_explain(error, "rank %d failed in %s", comm->rank, call);
    default:
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the communicator was aborted in %s", call);
    }
}

/* Of a neighbour that is gone they get just that, which stays short however far it is passed on. */
void tutti_failure_for_peers(const tutti_comm *comm, const struct tutti_dispute *dispute,
                             struct tutti_error *error)
{
    const struct tutti_mailbox *mailbox = comm->heaps.world.mailbox;
    if (dispute != NULL) {
        explain_dispute(comm, dispute, error);
    } else if (mailbox->cause == TUTTI_PEER_GONE || mailbox->cause == TUTTI_PEER_QUIT) {
        describe_peer(comm, error->text, sizeof error->text);
        error->status = TUTTI_ERROR_REMOTE;
    } else if (mailbox->cause == TUTTI_ABORTED) {
        tutti_error_set(error, TUTTI_ERROR_REMOTE, "rank %d revoked or aborted its communicator",
                        comm->rank);
    } else {
        error->status = tutti_failure_read(comm, error);
    }
}
