/* Reads other ranks' status pages, and follows their waits to the ranks that are to blame. */
#include "runtime/watchdog/hang_report.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "base/system.h"
#include "multinode/tcp/status_query.h"
#include "runtime/plan/signature.h"

#define QUERY_SECONDS 0.3
#define HANG_REPORT_SECONDS 2.0

enum {
    CULPRIT_LIMIT = 3,
    TEXT_BYTES = 1024
};

struct search {
    uint64_t communicator;
    int rank;
    struct tutti_status_page *found;
};

static void match_status_page(void *context, int descriptor)
{
    const struct search *search = context;
    struct tutti_status_page copy;
    if (tutti_status_page_read(descriptor, &copy) && copy.communicator == search->communicator &&
        copy.rank == search->rank) {
        *search->found = copy;
    }
}

static void ask_other_node(const struct tutti_members *members, int rank,
                           struct tutti_status_page *page, char *text)
{
    static const char *const replies[] = {
        [TUTTI_ANSWERED] = "is not running its communicator",
        [TUTTI_UNANSWERED] = "does not answer, and may be stopped",
        [TUTTI_UNREACHED] = "cannot be reached",
        [TUTTI_NO_SUCH_RANK] = "is gone",
    };
    const struct tutti_contact *contact = &members->contacts[rank];
    enum tutti_reply reply = tutti_query_status(members->identity, &contact->addresses,
                                                QUERY_SECONDS, page, sizeof *page);
    snprintf(text, TEXT_BYTES, TUTTI_RANK_FORMAT " %s", rank, contact->process.pid,
             contact->process.host, replies[reply]);
}

/* Says what a rank is doing. Returns the ranks that it is waiting for, if it is. */
static struct tutti_ranks ask_rank(const struct tutti_members *members, int rank, char *text)
{
    struct tutti_status_page page = {0};
    int process = members->contacts[rank].process.pid;
    snprintf(text, TEXT_BYTES, "rank %d (pid %d) cannot be seen from this process", rank, process);
    if (!tutti_is_remote(members, rank)) {
        tutti_status_pages_of(process, match_status_page,
                              &(struct search){members->identity.name, rank, &page});
    }
    if (page.version == 0 && tutti_spans_nodes(members)) {
        ask_other_node(members, rank, &page, text);
    }
    if (!tutti_status_page_sanitize(&page)) {
        return (struct tutti_ranks){0};
    }
    tutti_status_page_describe(&page, text, TEXT_BYTES);
    return tutti_status_page_is_waiting(&page) ? page.wait.awaited : (struct tutti_ranks){0};
}

/* The first rank that is suspected but has not been asked, or -1. */
static int next_suspect(const struct tutti_ranks *suspects, const struct tutti_ranks *asked)
{
    int rank = tutti_ranks_next(suspects, 0);
    while (rank >= 0 && tutti_ranks_have(asked, rank)) {
        rank = tutti_ranks_next(suspects, rank + 1);
    }
    return rank;
}

/* Follows the waits to the ranks that wait for nobody. If there are none, the first one will do. */
static void name_culprits(const struct tutti_members *members, struct tutti_ranks suspects,
                          char *text)
{
    double deadline = tutti_seconds() + HANG_REPORT_SECONDS;
    struct tutti_ranks asked = {0};
    char first[TEXT_BYTES] = "";
    char answer[TEXT_BYTES];
    int culprits = 0;
    tutti_ranks_add(&asked, members->rank);
    for (int rank; (rank = next_suspect(&suspects, &asked)) >= 0 && rank < members->ranks &&
                   culprits < CULPRIT_LIMIT && tutti_seconds() < deadline;) {
        struct tutti_ranks further = ask_rank(members, rank, answer);
        tutti_ranks_add(&asked, rank);
        TUTTI_FOR_RANKS(other, &further) {
            tutti_ranks_add(&suspects, other);
        }
        if (tutti_ranks_next(&further, 0) < 0) {
            tutti_append(text, TEXT_BYTES, "%s %s", culprits++ == 0 ? ":" : ";", answer);
        } else if (first[0] == '\0') {
            tutti_append(first, sizeof first, ": %s", answer);
        }
    }
    tutti_append(text, TEXT_BYTES, "%s", culprits == 0 ? first : "");
}

/* What holds up a rank that waits for no other. */
static const char *own_cause(const struct tutti_members *members)
{
    return tutti_spans_nodes(members)
               ? "its own couriers, or blocks of its own that the GPU has no room for"
               : "blocks of its own that the GPU has no room for";
}

static void conclude(const struct tutti_hang_report *report, bool may_ask)
{
    const struct tutti_members *members = report->health->members;
    const struct tutti_wait *wait = &report->wait;
    struct tutti_error error;
    char call[TUTTI_CALL_TEXT];
    char awaited[64];
    char text[TEXT_BYTES];
    tutti_call_describe(wait->signature, wait->number, call, sizeof call);
    tutti_ranks_describe(&wait->awaited, awaited, sizeof awaited);
    snprintf(text, sizeof text, "rank %d has waited %.0f s%s in %s, for %s%s", members->rank,
             wait->seconds, report->fails ? " (TUTTI_TIMEOUT)" : "", call,
             awaited[0] != '\0' ? "rank " : own_cause(members), awaited);
    if (may_ask) {
        name_culprits(members, wait->awaited, text);
    }
    if (report->fails) {
        tutti_error_set(&error, TUTTI_ERROR_TIMEOUT, "%s", text);
        tutti_health_raise(report->health, &error);
    } else {
        tutti_log(TUTTI_LOG_WARN, "communicator %016" PRIx64 ": %s", members->identity.name, text);
    }
}

static void *run(void *argument)
{
    struct tutti_hang_report *report = argument;
    conclude(report, true);
    report->is_running = false;
    return NULL;
}

void tutti_hang_report_start(struct tutti_hang_report *report)
{
    struct tutti_error error;
    report->is_running = true;
    if (tutti_thread_start(NULL, "tutti-report", run, report, &error) != TUTTI_OK) {
        conclude(report, false);
        report->is_running = false;
    }
}
