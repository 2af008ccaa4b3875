#include "tools/status/census.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/system.h"
#include "tools/common/support.h"

#define ANSWER_SECONDS 0.6

struct search {
    struct census census;
    int process;
};

static void enrol(void *context, int descriptor)
{
    struct search *search = context;
    struct census *census = &search->census;
    struct member member = {.process = search->process};
    if (!tutti_logbook_read(descriptor, &member.logbook)) {
        return;
    }
    member.descriptor = dup(descriptor);
    struct member *members = realloc(census->members, (census->count + 1) * sizeof member);
    if (members == NULL || member.descriptor < 0) {
        die(EXIT_FAILURE, "keeping track of %zu ranks: %m", census->count);
    }
    members[census->count++] = member;
    census->members = members;
}

/* All that this user may see. */
static struct census count_everyone(int process)
{
    struct search search = {.process = process};
    if (!tutti_logbooks_of(process, enrol, &search)) {
        die(EXIT_FAILURE,
            errno == ENOENT ? "there is no process %d" : "process %d is another user's", process);
    }
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes != NULL && (entry = readdir(processes)) != NULL;) {
        search.process = (int)strtol(entry->d_name, NULL, 10);
        if (search.process > 0 && search.process != process && search.process != getpid()) {
            tutti_logbooks_of(search.process, enrol, &search);
        }
    }
    if (processes != NULL) {
        closedir(processes);
    }
    return search.census;
}

static int parent_of(int process)
{
    char line[256];
    int parent = 0;
    snprintf(line, sizeof line, "/proc/%d/status", process);
    FILE *file = fopen(line, "r");
    if (file == NULL) {
        return 0;
    }
    while (parent == 0 && fgets(line, sizeof line, file) != NULL) {
        parent = strncmp(line, "PPid:", 5) == 0 ? (int)strtol(line + 5, NULL, 10) : 0;
    }
    fclose(file);
    return parent;
}

static bool descends_from(int process, int ancestor)
{
    while (process != 0 && process != ancestor) {
        process = parent_of(process);
    }
    return process == ancestor;
}

static void admit(struct census *census, struct member *member) // NOLINT(misc-no-recursion)
{
    member->is_in_job = true;
    for (struct member *other = census->members; other < census->members + census->count; other++) {
        if (!other->is_in_job && (other->process == member->process ||
                                  other->logbook.communicator == member->logbook.communicator)) {
            admit(census, other);
        }
    }
}

static void keep_job(struct census *census, int process)
{
    size_t kept = 0;
    for (size_t index = 0; index < census->count; index++) {
        if (!census->members[index].is_in_job &&
            descends_from(census->members[index].process, process)) {
            admit(census, &census->members[index]);
        }
    }
    for (size_t index = 0; index < census->count; index++) {
        if (census->members[index].is_in_job) {
            census->members[kept++] = census->members[index];
        } else {
            close(census->members[index].descriptor);
        }
    }
    census->count = kept;
}

/* Returns whether there is no more to wait for. */
static bool hear(struct member *member, uint64_t question)
{
    struct tutti_logbook fresh;
    if (!tutti_logbook_read(member->descriptor, &fresh)) {
        return true;
    }
    member->logbook = fresh;
    member->is_current = fresh.answered == question;
    return member->is_current || tutti_logbook_is_stopped(&fresh);
}

static void ask_for_counts(struct census *census)
{
    double deadline = tutti_seconds() + ANSWER_SECONDS;
    uint64_t question = tutti_process_identity();
    for (size_t index = 0; index < census->count; index++) {
        (void)!pwrite(census->members[index].descriptor, &question, sizeof question,
                      offsetof(struct tutti_logbook, asked));
    }
    for (bool is_complete = false; !is_complete && tutti_seconds() < deadline;) {
        tutti_sleep(0.02);
        is_complete = true;
        for (size_t index = 0; index < census->count; index++) {
            is_complete &= hear(&census->members[index], question);
        }
    }
}

static int compare(const void *left, const void *right)
{
    const struct tutti_logbook *first = left;
    const struct tutti_logbook *second = right;
    if (first->communicator != second->communicator) {
        return first->communicator < second->communicator ? -1 : 1;
    }
    return first->rank - second->rank;
}

struct census census_take(int process)
{
    tutti_raise_descriptor_limit();
    struct census census = count_everyone(process);
    keep_job(&census, process);
    if (census.count == 0) {
        die(EXIT_FAILURE,
            "neither process %d nor its children have a communicator of this release "
            "that has finished init",
            process);
    }
    ask_for_counts(&census);
    qsort(census.members, census.count, sizeof *census.members, compare);
    return census;
}

const struct member *census_find(const struct census *census, uint64_t communicator, int rank)
{
    struct tutti_logbook key = {.communicator = communicator, .rank = rank};
    return bsearch(&key, census->members, census->count, sizeof *census->members, compare);
}
