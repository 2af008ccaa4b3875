/* Collects findings, and prints them as text or JSON. */
#include "tools/doctor/findings.h"

#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/common/support.h"

enum {
    VERDICT_COLUMNS = 9,
    SUBJECT_COLUMNS = 16,
    INDENT = VERDICT_COLUMNS + SUBJECT_COLUMNS
};

const char *const verdict_names[VERDICTS] = {"ok", "note", "problem"};

void findings_begin(struct findings *findings, const char *subject, const char *step, ...)
{
    va_list arguments;
    snprintf(findings->subject, sizeof findings->subject, "%s", subject);
    va_start(arguments, step);
    vsnprintf(findings->step, sizeof findings->step, step, arguments);
    va_end(arguments);
}

/* A full list replaces its last finding of a milder kind, so that no problem hides behind notes. */
static void keep(struct findings *findings, const struct finding *finding)
{
    if (findings->count < FINDING_LIMIT) {
        findings->list[findings->count] = *finding;
        findings->count++;
        return;
    }
    for (int index = FINDING_LIMIT - 1; index >= 0; index--) {
        if (findings->list[index].verdict < finding->verdict) {
            findings->list[index] = *finding;
            return;
        }
    }
}

static void add(struct findings *findings, enum verdict verdict, const char *remedy,
                const char *format, va_list arguments)
{
    struct finding finding = {.verdict = verdict};
    char seen[sizeof finding.seen];
    vsnprintf(seen, sizeof seen, format, arguments);
    memcpy(finding.subject, findings->subject, sizeof finding.subject);
    copy_printable(finding.seen, sizeof finding.seen, seen);
    copy_printable(finding.remedy, sizeof finding.remedy, remedy);
    keep(findings, &finding);
}

void findings_ok(struct findings *findings, const char *seen, ...)
{
    va_list arguments;
    va_start(arguments, seen);
    add(findings, VERDICT_OK, "", seen, arguments);
    va_end(arguments);
}

void findings_note(struct findings *findings, const char *remedy, const char *seen, ...)
{
    va_list arguments;
    va_start(arguments, seen);
    add(findings, VERDICT_NOTE, remedy, seen, arguments);
    va_end(arguments);
}

void findings_problem(struct findings *findings, const char *remedy, const char *seen, ...)
{
    va_list arguments;
    va_start(arguments, seen);
    add(findings, VERDICT_PROBLEM, remedy, seen, arguments);
    va_end(arguments);
}

void findings_merge(struct findings *findings, const struct findings *more)
{
    for (int index = 0; index < more->count; index++) {
        keep(findings, &more->list[index]);
    }
}

int findings_count(const struct findings *findings, enum verdict verdict)
{
    int count = 0;
    for (int index = 0; index < findings->count; index++) {
        count += findings->list[index].verdict == verdict;
    }
    return count;
}

/* Only a terminal gets broken lines, so that grep sees whole findings. */
static size_t text_columns(void)
{
    struct winsize window;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col >= 2 * INDENT
               ? (size_t)window.ws_col - INDENT
               : SIZE_MAX;
}

static void print_wrapped(const char *text)
{
    size_t columns = text_columns();
    while (strlen(text) > columns) {
        const char *space = memrchr(text, ' ', columns + 1);
        int width = (int)(space != NULL ? (size_t)(space - text) : columns);
        printf("%.*s\n%*s", width, text, INDENT, "");
        text += width + (space != NULL);
    }
    puts(text);
}

static void print_finding(const struct finding *finding)
{
    char remedy[sizeof "remedy: " + sizeof finding->remedy];
    printf("%-*s%-*s", VERDICT_COLUMNS, verdict_names[finding->verdict], SUBJECT_COLUMNS,
           finding->subject);
    print_wrapped(finding->seen);
    if (finding->verdict != VERDICT_OK) {
        snprintf(remedy, sizeof remedy, "remedy: %s", finding->remedy);
        printf("%*s", INDENT, "");
        print_wrapped(remedy);
    }
}

void findings_print(const struct findings *findings)
{
    int problems = findings_count(findings, VERDICT_PROBLEM);
    int notes = findings_count(findings, VERDICT_NOTE);
    for (int index = 0; index < findings->count; index++) {
        print_finding(&findings->list[index]);
    }
    printf("\n%d problem%s, %d note%s\n", problems, plural(problems), notes, plural(notes));
}

void findings_print_json(FILE *file, const struct findings *findings)
{
    fprintf(file, "{\n  \"version\": 1,\n  \"problems\": %d,\n  \"notes\": %d,\n  \"findings\": [",
            findings_count(findings, VERDICT_PROBLEM), findings_count(findings, VERDICT_NOTE));
    for (int index = 0; index < findings->count; index++) {
        const struct finding *finding = &findings->list[index];
        fprintf(file, "%s\n    {\"subject\": ", index > 0 ? "," : "");
        print_json_string(file, finding->subject);
        print_json_field(file, "verdict", verdict_names[finding->verdict]);
        print_json_field(file, "seen", finding->seen);
        print_json_field(file, "remedy", finding->remedy);
        fputc('}', file);
    }
    fputs("\n  ]\n}\n", file);
}

void list_append(char *list, size_t capacity, const char *format, ...)
{
    char item[256];
    size_t used = strlen(list);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(item, sizeof item, format, arguments);
    va_end(arguments);
    int wanted = snprintf(list + used, capacity - used, "%s%s", used > 0 ? ", " : "", item);
    if (used + (size_t)wanted >= capacity) {
        memcpy(list + capacity - sizeof "...", "...", sizeof "...");
    }
}
