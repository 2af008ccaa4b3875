#include "tools/status/verdict.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/common/support.h"

#define HELD_SECONDS 0.5 /* a shorter wait is the ordinary course of a job */
#define COMMUNICATOR "communicator %016" PRIx64

enum {
    TEXT_BYTES = 2048
};

struct court {
    const struct snapshot *snapshot;
    void (*tell)(void *context, const char *kind, const char *text);
    void *context;
    int findings;
    bool *has_hope; /* for each member: its waits lead to a rank that could move */
};

static void announce(struct court *court, const char *kind, const char *text)
{
    court->findings++;
    court->tell(court->context, kind, text);
}

static bool is_held(const struct member *member)
{
    return tutti_status_page_is_waiting(&member->page) && member->page.wait.seconds >= HELD_SECONDS;
}

/* The wait that keeps a rank from coming: its own, or its process's in another communicator. */
static const struct member *hindrance_of(const struct snapshot *snapshot,
                                         const struct member *member)
{
    if (member == NULL || is_held(member)) {
        return member;
    }
    for (const struct member *other = snapshot->members;
         other < snapshot->members + snapshot->count; other++) {
        if (other->process == member->process && is_held(other) &&
            other->page.communicator != member->page.communicator) {
            return other;
        }
    }
    return NULL;
}

static const struct member *behind(const struct snapshot *snapshot, const struct member *waiter,
                                   int rank)
{
    return hindrance_of(snapshot, snapshot_find(snapshot, waiter->page.communicator, rank));
}

static bool finds_hope(const struct court *court, const struct member *waiter)
{
    TUTTI_FOR_RANKS(rank, &waiter->page.wait.awaited) {
        const struct member *next = behind(court->snapshot, waiter, rank);
        if (next == NULL || court->has_hope[next - court->snapshot->members]) {
            return true;
        }
    }
    return tutti_ranks_next(&waiter->page.wait.awaited, 0) < 0;
}

static void spread_hope(struct court *court)
{
    for (bool grows = true; grows;) {
        grows = false;
        for (size_t index = 0; index < court->snapshot->count; index++) {
            const struct member *member = &court->snapshot->members[index];
            if (!court->has_hope[index] && (!is_held(member) || finds_hope(court, member))) {
                grows = court->has_hope[index] = true;
            }
        }
    }
}

static int first_awaited(const struct member *waiter)
{
    return tutti_ranks_next(&waiter->page.wait.awaited, 0);
}

/* Every wait of a rank with no hope leads to another such, so the walk ends in a ring. The members
 * of one that has been told of get hope, so that it is told once. */
static void tell_deadlock(struct court *court, const struct member *member)
{
    const struct snapshot *snapshot = court->snapshot;
    char text[TEXT_BYTES] = "";
    bool crosses = false;
    for (size_t step = 0; step < snapshot->count; step++) {
        member = behind(snapshot, member, first_awaited(member));
    }
    for (const struct member *each = member; !court->has_hope[each - snapshot->members];
         each = behind(snapshot, each, first_awaited(each))) {
        court->has_hope[each - snapshot->members] = true;
        crosses |= each->page.communicator != member->page.communicator;
        tutti_append(text, sizeof text, "%srank %d (pid %d) waits in " COMMUNICATOR " for rank %d",
                     each == member ? "" : ", and ", each->page.rank, each->process,
                     each->page.communicator, first_awaited(each));
    }
    if (text[0] != '\0') {
        tutti_append(text, sizeof text, ": they have %s",
                     crosses ? "entered their communicators in opposite orders"
                             : "made calls that do not match");
        announce(court, crosses ? "opposite_orders" : "deadlock", text);
    }
}

/* Of the communicator whose members start at `first`, if it is waited for and could come. */
static void tell_latecomer(struct court *court, const struct member *first, int rank)
{
    const struct snapshot *snapshot = court->snapshot;
    uint64_t communicator = first->page.communicator;
    const struct member *late = snapshot_find(snapshot, communicator, rank);
    struct tutti_ranks waiters = {0};
    double seconds = 0;
    char names[128];
    char text[TEXT_BYTES];
    for (const struct member *each = first;
         each < snapshot->members + snapshot->count && each->page.communicator == communicator;
         each++) {
        if (is_held(each) && tutti_ranks_have(&each->page.wait.awaited, rank) &&
            court->has_hope[each - snapshot->members]) {
            tutti_ranks_add(&waiters, each->page.rank);
            seconds = each->page.wait.seconds > seconds ? each->page.wait.seconds : seconds;
        }
    }
    if (seconds == 0 || (late != NULL && is_held(late))) {
        return;
    }
    tutti_ranks_describe(&waiters, names, sizeof names);
    size_t used = (size_t)snprintf(text, sizeof text,
                                   "in " COMMUNICATOR ", rank %d has held up rank %s for %.0f s: ",
                                   communicator, rank, names, seconds);
    if (late != NULL) {
        tutti_status_page_describe(&late->page, text + used, sizeof text - used);
    } else {
        tutti_append(text, sizeof text,
                     "it is not to be seen here, so run tutti status on its node");
    }
    announce(court, "late", text);
}

static void tell_failure(struct court *court, const struct tutti_status_page *page)
{
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, COMMUNICATOR " has failed: %s", page->communicator,
             page->failure.text);
    announce(court, "failed", text);
}

void verdict_give(const struct snapshot *snapshot,
                  void (*tell)(void *context, const char *kind, const char *text), void *context)
{
    struct court court = {snapshot, tell, context, 0, calloc(snapshot->count, sizeof(bool))};
    const struct member *end = snapshot->members + snapshot->count;
    uint64_t failed = 0;
    if (court.has_hope == NULL) {
        die(EXIT_FAILURE, "out of memory");
    }
    spread_hope(&court);
    for (const struct member *member = snapshot->members; member < end; member++) {
        const struct tutti_status_page *page = &member->page;
        bool is_first =
            member == snapshot->members || member[-1].page.communicator != page->communicator;
        for (int rank = 0; is_first && rank < page->ranks; rank++) {
            tell_latecomer(&court, member, rank);
        }
        if (page->failure.status != TUTTI_OK && page->communicator != failed) {
            failed = page->communicator;
            tell_failure(&court, page);
        }
    }
    for (const struct member *member = snapshot->members; member < end; member++) {
        if (!court.has_hope[member - snapshot->members]) {
            tell_deadlock(&court, member);
        }
    }
    if (court.findings == 0) {
        announce(&court, "running", "no rank is held up by another");
    }
    free(court.has_hope);
}
