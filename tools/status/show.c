#include "tools/status/show.h"

#include <inttypes.h>

#include "runtime/request.h"
#include "runtime/signature.h"
#include "tools/common/support.h"
#include "tools/status/verdict.h"

static bool opens_communicator(const struct census *census, size_t index)
{
    return index == 0 || index == census->count ||
           census->members[index].logbook.communicator !=
               census->members[index - 1].logbook.communicator;
}

static const char *state_of(const struct tutti_logbook *logbook)
{
    if (tutti_logbook_is_stopped(logbook)) {
        return "stopped";
    }
    return logbook->failure.status != TUTTI_OK ? "failed"
           : logbook->wait.seconds > 0         ? "waiting"
                                               : "running";
}

static void describe_latest(const struct tutti_logbook *logbook, char *text)
{
    text[0] = '\0';
    if (logbook->latest.low != 0) {
        tutti_signature_describe(logbook->latest, false, text, TUTTI_CALL_TEXT);
    }
}

static void print_row(const struct member *member)
{
    const struct tutti_logbook *logbook = &member->logbook;
    char call[TUTTI_CALL_TEXT];
    char awaited[64];
    describe_latest(logbook, call);
    printf("  %4d %8d  %-8s%10" PRIu64 "%10" PRIu64 "%c%9" PRIu64 "%12.1f%10.1f  %s\n",
           logbook->rank, member->process, state_of(logbook), logbook->collectives,
           logbook->finished, member->is_current ? ' ' : '+', logbook->others,
           (double)logbook->bytes / (1 << 20), logbook->waited, call);
    if (tutti_logbook_is_waiting(logbook)) {
        tutti_call_describe(logbook->wait.signature, logbook->wait.number, call, sizeof call);
        tutti_ranks_describe(&logbook->wait.awaited, awaited, sizeof awaited);
        printf("%17sfor %.1f s in %s%s%s\n", "", logbook->wait.seconds, call,
               awaited[0] != '\0' ? ", on rank " : "", awaited);
    }
}

static void print_finding(void *context, const char *kind, const char *text)
{
    (void)context;
    (void)kind;
    printf("verdict: %s\n", text);
}

void show_as_text(const struct census *census)
{
    for (size_t index = 0; index < census->count; index++) {
        const struct tutti_logbook *logbook = &census->members[index].logbook;
        if (opens_communicator(census, index)) {
            printf("communicator %016" PRIx64 ", of %d ranks\n", logbook->communicator,
                   logbook->ranks);
            printf("  %4s %8s  %-8s%10s%10s %9s%12s%10s  %s\n", "rank", "pid", "state", "issued",
                   "finished", "others", "MiB", "waited, s", "last call");
        }
        print_row(&census->members[index]);
        if (opens_communicator(census, index + 1)) {
            putchar('\n');
        }
    }
    verdict_give(census, print_finding, NULL);
}

static void print_json_wait(const struct tutti_wait *wait)
{
    char call[TUTTI_CALL_TEXT];
    const char *comma = "";
    tutti_call_describe(wait->signature, wait->number, call, sizeof call);
    printf("{\"seconds\": %.3f", wait->seconds);
    print_json_field(stdout, "call", call);
    fputs(", \"ranks\": [", stdout);
    TUTTI_FOR_RANKS(rank, &wait->awaited) {
        printf("%s%d", comma, rank);
        comma = ", ";
    }
    fputs("]}", stdout);
}

static void print_json_member(const struct member *member)
{
    const struct tutti_logbook *logbook = &member->logbook;
    char call[TUTTI_CALL_TEXT];
    describe_latest(logbook, call);
    printf("    {\"rank\": %d, \"pid\": %d, \"state\": \"%s\", \"issued\": %" PRIu64
           ", \"finished\": %" PRIu64 ", \"finished_is_current\": %s, \"others\": %" PRIu64
           ", \"bytes\": %" PRIu64 ", \"waited_seconds\": %.3f",
           logbook->rank, member->process, state_of(logbook), logbook->collectives,
           logbook->finished, member->is_current ? "true" : "false", logbook->others,
           logbook->bytes, logbook->waited);
    print_json_field(stdout, "host", logbook->host);
    print_json_field(stdout, "last_call", call);
    print_json_field(stdout, "failure", logbook->failure.text);
    fputs(", \"wait\": ", stdout);
    if (tutti_logbook_is_waiting(logbook)) {
        print_json_wait(&logbook->wait);
    } else {
        fputs("null", stdout);
    }
    putchar('}');
}

static void print_json_finding(void *printed, const char *kind, const char *text)
{
    printf("%s\n  {\"kind\": \"%s\"", (*(int *)printed)++ > 0 ? "," : "", kind);
    print_json_field(stdout, "text", text);
    putchar('}');
}

void show_as_json(const struct census *census)
{
    fputs("{\"version\": 1, \"communicators\": [", stdout);
    for (size_t index = 0; index < census->count; index++) {
        const struct tutti_logbook *logbook = &census->members[index].logbook;
        if (opens_communicator(census, index)) {
            printf("%s\n  {\"name\": \"%016" PRIx64 "\", \"size\": %d, \"ranks\": [\n",
                   index > 0 ? "," : "", logbook->communicator, logbook->ranks);
        }
        print_json_member(&census->members[index]);
        fputs(opens_communicator(census, index + 1) ? "]}" : ",\n", stdout);
    }
    fputs("\n], \"verdicts\": [", stdout);
    verdict_give(census, print_json_finding, &(int){0});
    puts("\n]}");
}
