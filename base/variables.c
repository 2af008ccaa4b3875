/* Parses NCCL's configuration files, and keeps their definitions for the life of the process. */
#include "base/variables.h"

#include <errno.h>
#include <iconv.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"

enum {
    FILE_LIMIT = 1 << 20
};

static const char blanks[] = " \t";
static const char name_letters[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

struct definition {
    struct tutti_variable variable;
    struct definition *next;
    char strings[]; /* those of `variable` */
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct definition *definitions;
static struct tutti_error failures[TUTTI_FROM_SYSTEM_FILE + 1];

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_ours(const char *name)
{
    return starts_with(name, "NCCL_") || starts_with(name, "TUTTI_");
}

/* The link to the name's definition, or else the end of the list. */
static struct definition **link_to(const char *name)
{
    struct definition **link = &definitions;
    while (*link != NULL && strcmp((*link)->variable.name, name) != 0) {
        link = &(*link)->next;
    }
    return link;
}

/* NCCL puts every line into the environment, and sites rely on that for other libraries' variables.
 * setenv races with getenv on other threads, so it is called only for those. */
static tutti_status define(struct tutti_variable variable, struct tutti_error *error)
{
    if (!is_ours(variable.name)) {
        return setenv(variable.name, variable.text, 0) == 0 ? TUTTI_OK : TUTTI_FAIL_MEMORY(error);
    }
    struct definition **link = link_to(variable.name);
    if (*link != NULL) {
        return TUTTI_OK;
    }
    const char **strings[] = {&variable.name, &variable.text, &variable.place};
    size_t bytes = strlen(variable.name) + strlen(variable.text) + strlen(variable.place) + 3;
    *link = calloc(1, sizeof **link + bytes);
    if (*link == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    char *copy = (*link)->strings;
    for (size_t index = 0; index < TUTTI_COUNT(strings); index++) {
        char *end = stpcpy(copy, *strings[index]);
        *strings[index] = copy;
        copy = end + 1;
    }
    (*link)->variable = variable;
    return TUTTI_OK;
}

/* Cuts off the quotes and blanks around a value, and a comment that follows a blank. */
static char *value_in(char *text)
{
    char *value = text + strspn(text, blanks);
    char *quote = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    if (quote != NULL) {
        *quote = '\0';
        return value + 1;
    }
    char *end = value;
    while (*end != '\0' && !(*end == '#' && end > text && strchr(blanks, end[-1]) != NULL)) {
        end++;
    }
    while (end > value && strchr(blanks, end[-1]) != NULL) {
        end--;
    }
    *end = '\0';
    return value;
}

static tutti_status parse_line(char *line, enum tutti_variable_source source, const char *place,
                               struct tutti_error *error)
{
    const char byte_order_mark[] = "\xef\xbb\xbf";
    line += starts_with(line, byte_order_mark) ? strlen(byte_order_mark) : 0;
    line += strspn(line, blanks);
    if (*line == '\0' || *line == '#' || *line == ';') {
        return TUTTI_OK;
    }
    char *name = line;
    if (starts_with(line, "export") && strspn(line + strlen("export"), blanks) > 0) {
        name += strlen("export") + strspn(line + strlen("export"), blanks);
    }
    char *end = name + strspn(name, name_letters);
    char *equals = end + strspn(end, blanks);
    if (end == name || *equals != '=') {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "the line \"%.100s\"%s is ignored: expected NAME=VALUE", line, place);
    }
    *end = '\0';
    struct tutti_variable variable = {
        .name = name, .text = value_in(equals + 1), .source = source, .place = place};
    return define(variable, error);
}

/* A bad line does not hide the others. The first one is reported. */
static tutti_status parse_lines(char *text, const char *path, enum tutti_variable_source source,
                                struct tutti_error *error)
{
    tutti_status status = TUTTI_OK;
    for (int number = 1; *text != '\0'; number++) {
        struct tutti_error failure;
        char place[256];
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        snprintf(place, sizeof place, " (%.230s:%d)", path, number);
        if (parse_line(text, source, place, &failure) != TUTTI_OK && status == TUTTI_OK) {
            *error = failure;
            status = failure.status;
        }
        text = next;
    }
    return status;
}

/* Windows PowerShell saves text as UTF-16. `text` has room for FILE_LIMIT bytes. */
static bool convert_utf16(char *text, size_t *length)
{
    size_t room = FILE_LIMIT;
    char *original = malloc(*length);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool converted = original != NULL && opened &&
                     iconv(converter, &(char *){memcpy(original, text, *length)}, length, &text,
                           &room) != (size_t)-1;
    if (opened) {
        iconv_close(converter);
    }
    free(original);
    *length = FILE_LIMIT - room;
    return converted;
}

/* `text` has room for FILE_LIMIT + 1 bytes. */
static tutti_status read_text(const char *path, char *text, struct tutti_error *error)
{
    FILE *file = fopen(path, "re");
    size_t length = file != NULL ? fread(text, 1, FILE_LIMIT + 1, file) : 0;
    tutti_status status = file != NULL && !ferror(file)
                              ? TUTTI_OK
                              : TUTTI_FAIL_ERRNO(error, "the settings in %s are ignored", path);
    if (file != NULL) {
        fclose(file);
    }
    TUTTI_TRY(status);
    bool is_utf16 = length >= 2 && (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"));
    if (length > FILE_LIMIT || (is_utf16 && !convert_utf16(text, &length)) ||
        memchr(text, '\0', length) != NULL) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "the settings in %s are ignored: expected text of at most 1 MiB", path);
    }
    text[length] = '\0';
    return TUTTI_OK;
}

static void load_file(const char *path, enum tutti_variable_source source, bool must_exist)
{
    if (!must_exist && access(path, F_OK) != 0) {
        return;
    }
    struct tutti_error *error = &failures[source];
    char *text = malloc(FILE_LIMIT + 1);
    error->status = text != NULL ? read_text(path, text, error) : TUTTI_FAIL_MEMORY(error);
    if (error->status == TUTTI_OK) {
        error->status = parse_lines(text, path, source, error);
    }
    free(text);
}

static void load_files(void)
{
    static char path[PATH_MAX];
    const char *named = getenv("NCCL_CONF_FILE");
    int saved = errno;
    if (named != NULL && named[0] != '\0') {
        snprintf(path, sizeof path, "%s", named); /* a line of the file may call setenv */
        load_file(path, TUTTI_FROM_USER_FILE, true);
    } else if (getenv("HOME") != NULL) {
        snprintf(path, sizeof path, "%s/.nccl.conf", getenv("HOME"));
        load_file(path, TUTTI_FROM_USER_FILE, false);
    }
    load_file("/etc/nccl.conf", TUTTI_FROM_SYSTEM_FILE, false);
    errno = saved;
}

static struct tutti_variable from_environment(const char *name, const char *text)
{
    return (struct tutti_variable){
        .name = name, .text = text, .source = TUTTI_FROM_ENVIRONMENT, .place = ""};
}

struct tutti_variable tutti_variable_find(const char *name)
{
    pthread_once(&once, load_files);
    const char *text = getenv(name);
    const struct definition *definition = text == NULL ? *link_to(name) : NULL;
    return definition != NULL ? definition->variable : from_environment(name, text);
}

void tutti_variables_visit(void (*visit)(struct tutti_variable variable, void *context),
                           void *context)
{
    pthread_once(&once, load_files);
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++) {
        const char *equals = strchr(*entry, '=');
        char name[128];
        if (equals != NULL && is_ours(*entry)) {
            snprintf(name, sizeof name, "%.*s", (int)(equals - *entry), *entry);
            visit(from_environment(name, equals + 1), context);
        }
    }
    for (const struct definition *entry = definitions; entry != NULL; entry = entry->next) {
        if (getenv(entry->variable.name) == NULL) {
            visit(entry->variable, context);
        }
    }
}

const char *tutti_variables_failure(enum tutti_variable_source source)
{
    pthread_once(&once, load_files);
    return failures[source].status != TUTTI_OK ? failures[source].text : NULL;
}
