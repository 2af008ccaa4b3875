#include "runtime/failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/request.h"

enum {
    CALL_TEXT = 128
};

static tutti_status explain_mismatch(const struct tutti_world *world, uint64_t number,
                                     struct tutti_error *error)
{
    const struct tutti_mailbox *mailbox = world->mailbox;
    char ours[CALL_TEXT];
    char theirs[CALL_TEXT];
    bool plan = false;
    do {
        tutti_signature_describe(mailbox->ours, plan, ours, sizeof ours);
        tutti_signature_describe(mailbox->theirs, plan, theirs, sizeof theirs);
        plan = !plan;
    } while (plan && strcmp(ours, theirs) == 0);
    return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                      "ranks disagree on collective %" PRIu64
                      ": rank %u called %s, but rank %" PRIu64 " called %s",
                      number, world->rank, ours, mailbox->peer, theirs);
}

tutti_status tutti_failure_read(const struct tutti_world *world, struct tutti_mesh *mesh,
                                uint64_t first_sequence, struct tutti_error *error)
{
    const struct tutti_mailbox *mailbox = world->mailbox;
    uint64_t cause = __atomic_load_n(&mailbox->cause, __ATOMIC_ACQUIRE);
    if (cause == TUTTI_HEALTHY) {
        return TUTTI_OK;
    }
    uint64_t number = mailbox->sequence - first_sequence + 1;
    char call[CALL_TEXT + 40] = "a send or receive";
    char peer[sizeof error->text];
    if (mailbox->ours.low != 0) {
        int used = snprintf(call, sizeof call, "collective %" PRIu64 ", ", number);
        tutti_signature_describe(mailbox->ours, false, call + used, sizeof call - (size_t)used);
    }
    tutti_mesh_describe(mesh, (int)mailbox->peer, peer, sizeof peer);
    switch (cause) {
    case TUTTI_SIGNATURE_DIFFERS:
        return explain_mismatch(world, number, error);
    case TUTTI_SIZE_DIFFERS:
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "rank %u receives %" PRIu64 " bytes, but rank %" PRIu64 " sent %" PRIu64,
                          world->rank, mailbox->ours.high, mailbox->peer, mailbox->theirs.high);
    case TUTTI_PEER_GONE:
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE, "%s, while rank %u waited for it in %s", peer,
                          world->rank, call);
    case TUTTI_PEER_QUIT:
        return TUTTI_FAIL(error, TUTTI_ERROR_REMOTE,
                          "rank %u waited in %s for a rank that had given up: %s", world->rank,
                          call, peer);
    default:
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE, "the communicator was aborted in %s", call);
    }
}
