#include "base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *variable(const char *name)
{
    const char *text = name != NULL ? getenv(name) : NULL;
    return text != NULL && text[0] != '\0' ? text : NULL;
}

const char *tutti_setting_name(enum tutti_setting setting)
{
    const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
    return entry->alias == NULL || variable(entry->name) != NULL ? entry->name : entry->alias;
}

const char *tutti_setting_text(enum tutti_setting setting)
{
    const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
    return variable(entry->name) != NULL ? variable(entry->name) : variable(entry->alias);
}

/* Compares without regard to case, or to white space around the text. */
static bool parse_choice(const char *text, const char *choices, int64_t *index)
{
    text += strspn(text, " \t");
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1])) {
        length--;
    }
    for (*index = 0;; ++*index) {
        size_t width = strcspn(choices, "|");
        if (width == length && strncasecmp(text, choices, length) == 0) {
            return true;
        }
        if (choices[width] == '\0') {
            return false;
        }
        choices += width + 1;
    }
}

/* `units` lists the accepted endings; they come in threes, each worth 1024 times the last. */
static bool parse_integer(const char *text, const char *units, int64_t *value)
{
    char *end;
    int64_t unit;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && errno == 0 && parse_choice(end, units, &unit) &&
           !__builtin_mul_overflow(*value, (int64_t)1 << 10 * (unit / 3), value);
}

bool tutti_parse_bytes(const char *text, int64_t *bytes)
{
    return parse_integer(text, "|b|bytes|k|kb|kib|m|mb|mib|g|gb|gib", bytes) && *bytes >= 0;
}

static bool parse(const struct tutti_setting_entry *entry, const char *text, int64_t *value)
{
    if (entry->kind == TUTTI_SETTING_CHOICE) {
        return parse_choice(text, entry->choices, value);
    }
    if (entry->kind == TUTTI_SETTING_SWITCH) {
        bool known = parse_choice(text, "0|1|false|true|no|yes|off|on", value);
        *value %= 2;
        return known;
    }
    bool parsed = entry->kind == TUTTI_SETTING_BYTES ? tutti_parse_bytes(text, value)
                                                     : parse_integer(text, "", value);
    return parsed && *value >= entry->least && *value <= entry->most;
}

tutti_status tutti_setting_number(enum tutti_setting setting, int64_t *value,
                                  struct tutti_error *error)
{
    const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
    const char *text = entry->kind != TUTTI_SETTING_TEXT ? tutti_setting_text(setting) : NULL;
    char expected[128] = "0 or 1";
    if (text != NULL && parse(entry, text, value)) {
        return TUTTI_OK;
    }
    *value = entry->preset;
    if (text == NULL) {
        return TUTTI_OK;
    }
    if (entry->kind == TUTTI_SETTING_CHOICE) {
        snprintf(expected, sizeof expected, "one of %s", entry->choices);
    } else if (entry->kind != TUTTI_SETTING_SWITCH) {
        snprintf(expected, sizeof expected, "%s from %" PRId64 " to %" PRId64,
                 entry->kind == TUTTI_SETTING_BYTES ? "a size such as 4M, in bytes" : "an integer",
                 entry->least, entry->most);
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is \"%.100s\", expected %s",
                      tutti_setting_name(setting), text, expected);
}

int64_t tutti_setting_value(enum tutti_setting setting)
{
    struct tutti_error ignored;
    int64_t value;
    ignored.status = tutti_setting_number(setting, &value, &ignored);
    return value;
}

tutti_status tutti_settings_read(struct tutti_settings *settings, struct tutti_error *error)
{
    tutti_status status = TUTTI_OK;
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        if (tutti_setting_number(setting, &settings->of[setting], error) != TUTTI_OK) {
            status = error->status;
        }
    }
    return status;
}

void tutti_settings_agree(struct tutti_settings *ours, const struct tutti_settings *theirs)
{
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        enum tutti_agreement agreement = tutti_setting_table[setting].agreement;
        int64_t other = theirs->of[setting];
        /* Read as unsigned, an unset value is higher than any other. */
        if ((agreement == TUTTI_LOWEST && (uint64_t)other < (uint64_t)ours->of[setting]) ||
            (agreement == TUTTI_HIGHEST && other > ours->of[setting])) {
            ours->of[setting] = other;
        }
    }
}

bool tutti_list_chooses(const char *list, const char *name, int port)
{
    bool excludes = *list == '^';
    bool exact = list[excludes] == '=';
    for (list += excludes + exact; *list != '\0'; list += *list == ',') {
        size_t length = strcspn(list, port > 0 ? ",:" : ",");
        bool port_fits = list[length] != ':' || strtol(list + length + 1, NULL, 10) == port;
        if (length > 0 && strncmp(list, name, length) == 0 && (!exact || name[length] == '\0') &&
            port_fits) {
            return !excludes;
        }
        list += strcspn(list, ",");
    }
    return excludes;
}
