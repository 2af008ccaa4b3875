/*
 * What the checks have found, and its printing. One thread of one process writes to a list at a
 * time.
 */
#pragma once

#include <stdatomic.h>
#include <stdio.h>

#include "base/error.h"

enum {
    FINDING_LIMIT = 512,
    SUBJECT_BYTES = 24
};

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE,    /* jobs run, but something is absent, switched off or tight */
    VERDICT_PROBLEM, /* jobs fail, or lose a path that the machine has or a setting asks for */
    VERDICTS
};

extern const char *const verdict_names[VERDICTS];

/* The texts are printable ASCII. */
struct finding {
    enum verdict verdict;
    char subject[SUBJECT_BYTES];
    char seen[640];
    char remedy[320]; /* empty if and only if all is well */
};

/* It starts zeroed. It has no pointers, so that a check can fill one in shared memory, where it is
 * whole even if the check is killed. */
struct findings {
    char subject[SUBJECT_BYTES];
    char step[96];
    atomic_int count;
    struct finding list[FINDING_LIMIT];
};

/* Gives the next findings their subject. The step, such as "loading the driver", is what gets the
 * blame for a hang or a crash. */
TUTTI_PRINTF(3)
void findings_begin(struct findings *findings, const char *subject, const char *step, ...);

TUTTI_PRINTF(2) void findings_ok(struct findings *findings, const char *seen, ...);
TUTTI_PRINTF(3)
void findings_note(struct findings *findings, const char *remedy, const char *seen, ...);
TUTTI_PRINTF(3)
void findings_problem(struct findings *findings, const char *remedy, const char *seen, ...);

void findings_merge(struct findings *findings, const struct findings *more);
int findings_count(const struct findings *findings, enum verdict verdict);

void findings_print(const struct findings *findings);
void findings_print_json(FILE *file, const struct findings *findings);

/* Adds to a list that commas separate. One that outgrows its room ends in "...". */
TUTTI_PRINTF(3) void list_append(char *list, size_t capacity, const char *format, ...);

static inline const char *plural(int count)
{
    return count == 1 ? "" : "s";
}
