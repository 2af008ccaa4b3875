#include "runtime/watch/inquest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/system.h"
#include "multinode/enquiry.h"
#include "runtime/comm.h"
#include "runtime/signature.h"

#define ENQUIRY_SECONDS 0.3
#define INQUEST_SECONDS 2.0

enum {
    CULPRIT_LIMIT = 3,
    TEXT_BYTES = 1024
};

struct inquest {
    tutti_comm *comm;
    struct tutti_wait wait;
    bool fails;
    atomic_bool *runs;
};

struct search {
    uint64_t communicator;
    int rank;
    struct tutti_logbook *found;
};

static void match_logbook(void *context, int descriptor)
{
    const struct search *search = context;
    struct tutti_logbook copy;
    if (tutti_logbook_read(descriptor, &copy) && copy.communicator == search->communicator &&
        copy.rank == search->rank) {
        *search->found = copy;
    }
}

static void ask_other_node(const tutti_comm *comm, int rank, struct tutti_logbook *logbook,
                           char *text)
{
    static const char *const replies[] = {
        [TUTTI_ANSWERED] = "is not running its communicator",
        [TUTTI_UNANSWERED] = "does not answer, and may be stopped",
        [TUTTI_UNREACHED] = "cannot be reached",
        [TUTTI_NO_SUCH_RANK] = "is gone",
    };
    const struct tutti_contact *contact = &comm->network.contacts[rank];
    enum tutti_reply reply = tutti_enquire(comm->identity, &contact->addresses, ENQUIRY_SECONDS,
                                           logbook, sizeof *logbook);
    snprintf(text, TEXT_BYTES, TUTTI_RANK_FORMAT " %s", rank, contact->process, contact->host,
             replies[reply]);
}

/* Says what a rank is doing. Returns the ranks that it is waiting for, if it is. */
static struct tutti_ranks question(const tutti_comm *comm, int rank, char *text)
{
    struct tutti_logbook logbook = {0};
    int process = tutti_mesh_process_of(comm->mesh, rank);
    snprintf(text, TEXT_BYTES, "rank %d (pid %d) cannot be seen from this process", rank, process);
    if (process != 0) {
        tutti_logbooks_of(process, match_logbook,
                          &(struct search){comm->identity.name, rank, &logbook});
    }
    if (logbook.version == 0 && tutti_comm_spans_nodes(comm)) {
        ask_other_node(comm, rank, &logbook, text);
    }
    if (!tutti_logbook_vet(&logbook)) {
        return (struct tutti_ranks){0};
    }
    tutti_logbook_describe(&logbook, text, TEXT_BYTES);
    return tutti_logbook_is_waiting(&logbook) ? logbook.wait.awaited : (struct tutti_ranks){0};
}

/* The first rank that is suspected but has not been asked, or -1. */
static int next_witness(const struct tutti_ranks *suspects, const struct tutti_ranks *asked)
{
    int rank = tutti_ranks_next(suspects, 0);
    while (rank >= 0 && tutti_ranks_have(asked, rank)) {
        rank = tutti_ranks_next(suspects, rank + 1);
    }
    return rank;
}

/* Follows the waits to the ranks that wait for nobody. If there are none, the first one will do. */
static void name_culprits(const tutti_comm *comm, struct tutti_ranks suspects, char *text)
{
    double deadline = tutti_seconds() + INQUEST_SECONDS;
    struct tutti_ranks asked = {0};
    char first[TEXT_BYTES] = "";
    char testimony[TEXT_BYTES];
    int culprits = 0;
    tutti_ranks_add(&asked, comm->rank);
    for (int rank; (rank = next_witness(&suspects, &asked)) >= 0 && rank < comm->ranks &&
                   culprits < CULPRIT_LIMIT && tutti_seconds() < deadline;) {
        struct tutti_ranks further = question(comm, rank, testimony);
        tutti_ranks_add(&asked, rank);
        TUTTI_FOR_RANKS(other, &further) {
            tutti_ranks_add(&suspects, other);
        }
        if (tutti_ranks_next(&further, 0) < 0) {
            tutti_append(text, TEXT_BYTES, "%s %s", culprits++ == 0 ? ":" : ";", testimony);
        } else if (first[0] == '\0') {
            tutti_append(first, sizeof first, ": %s", testimony);
        }
    }
    tutti_append(text, TEXT_BYTES, "%s", culprits == 0 ? first : "");
}

static void conclude(const struct inquest *inquest, bool may_ask)
{
    tutti_comm *comm = inquest->comm;
    const struct tutti_wait *wait = &inquest->wait;
    struct tutti_error error;
    char call[TUTTI_CALL_TEXT];
    char awaited[64];
    char text[TEXT_BYTES];
    tutti_call_describe(wait->signature, wait->number, call, sizeof call);
    tutti_ranks_describe(&wait->awaited, awaited, sizeof awaited);
    snprintf(text, sizeof text, "rank %d has waited %.0f s%s in %s, for %s%s", comm->rank,
             wait->seconds, inquest->fails ? " (TUTTI_TIMEOUT)" : "", call,
             awaited[0] != '\0' ? "rank " : "blocks of its own that the GPU has no room for",
             awaited);
    if (may_ask) {
        name_culprits(comm, wait->awaited, text);
    }
    if (inquest->fails) {
        tutti_error_set(&error, TUTTI_ERROR_TIMEOUT, "%s", text);
        tutti_failure_impose(comm, &error);
    } else {
        tutti_log(TUTTI_LOG_WARN, "communicator %016" PRIx64 ": %s", comm->identity.name, text);
    }
}

static void *run(void *argument)
{
    struct inquest inquest = *(struct inquest *)argument;
    free(argument);
    conclude(&inquest, true);
    *inquest.runs = false;
    return NULL;
}

void tutti_inquest_start(tutti_comm *comm, const struct tutti_wait *wait, bool fails,
                         atomic_bool *runs)
{
    struct inquest inquest = {comm, *wait, fails, runs};
    struct inquest *copy = malloc(sizeof *copy);
    struct tutti_error error;
    pthread_t thread;
    *runs = true;
    if (copy != NULL &&
        tutti_thread_start(&thread, "tutti-inquest", run, memcpy(copy, &inquest, sizeof inquest),
                           &error) == TUTTI_OK) {
        pthread_detach(thread);
        return;
    }
    free(copy);
    conclude(&inquest, false);
    *runs = false;
}
