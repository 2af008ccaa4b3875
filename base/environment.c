/* Warns of tolerated values and unknown names, and suggests the nearest name by edit distance. */
#include "base/environment.h"

#include <ctype.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/system.h"

enum {
    NAME_LIMIT = 64,
    LIST_BYTES = 900
};

/* The letters to add, drop or change to turn a name into a known one, whatever their case. */
static size_t distance(const char *name, const char *known)
{
    size_t row[NAME_LIMIT + 1];
    size_t length = strnlen(name, NAME_LIMIT);
    for (size_t at = 0; at <= length; at++) {
        row[at] = at;
    }
    for (; *known != '\0'; known++) {
        size_t diagonal = row[0]++;
        for (size_t at = 1; at <= length; at++) {
            size_t change = diagonal + (toupper((unsigned char)name[at - 1]) != *known);
            diagonal = row[at];
            row[at] = MIN(MIN(row[at], row[at - 1]) + 1, change);
        }
    }
    return row[length];
}

const char *tutti_environment_nearest(const char *name)
{
    const char *best = tutti_setting_table[0].name;
    for (int setting = 1; setting < TUTTI_SETTINGS; setting++) {
        const char *known = tutti_setting_table[setting].name;
        best = distance(name, known) < distance(name, best) ? known : best;
    }
    return best;
}

bool tutti_environment_knows(const char *name)
{
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
        if (strcmp(name, entry->name) == 0 ||
            (entry->alias != NULL && strcmp(name, entry->alias) == 0)) {
            return true;
        }
    }
    /* All but the first are for the build. */
    return strcmp(name, "NCCL_CONF_FILE") == 0 || strcmp(name, "TUTTI_CACHE") == 0 ||
           strcmp(name, "TUTTI_PREFIX_PATH") == 0 || strcmp(name, "TUTTI_CUDA_ARCHITECTURES") == 0;
}

static void review_name(struct tutti_variable variable, void *ignored)
{
    if (tutti_environment_knows(variable.name)) {
        return;
    }
    if (strncmp(variable.name, "TUTTI_", strlen("TUTTI_")) == 0) {
        tutti_log(TUTTI_LOG_WARN, "%s%s is not a setting; did you mean %s?", variable.name,
                  variable.place, tutti_environment_nearest(variable.name));
    } else {
        tutti_append(ignored, LIST_BYTES, " %s", variable.name);
    }
}

void tutti_environment_review(void)
{
    char ignored[LIST_BYTES] = "";
    for (int source = TUTTI_FROM_USER_FILE; source <= TUTTI_FROM_SYSTEM_FILE; source++) {
        if (tutti_variables_failure(source) != NULL) {
            tutti_log(TUTTI_LOG_WARN, "%s", tutti_variables_failure(source));
        }
    }
    tutti_variables_visit(review_name, ignored);
    if (ignored[0] != '\0') {
        tutti_log(TUTTI_LOG_INFO, "these variables mean nothing to Tutti:%s", ignored);
    }
}

/* Settings are read for every communicator, but a value gets one warning. */
static void warn_if_tolerated(enum tutti_setting setting)
{
    static _Atomic uint64_t last_warnings[TUTTI_SETTINGS];
    struct tutti_error warning;
    if (tutti_setting_is_tolerated(setting, &warning)) {
        uint64_t hash = tutti_hash(0, warning.text, strlen(warning.text));
        if (atomic_exchange(&last_warnings[setting], hash) != hash) {
            tutti_log(TUTTI_LOG_WARN, "%s", warning.text);
        }
    }
}

tutti_status tutti_settings_read(struct tutti_settings *settings, struct tutti_error *error)
{
    tutti_status status = TUTTI_OK;
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        if (tutti_setting_number(setting, &settings->of[setting], error) != TUTTI_OK) {
            status = error->status;
        }
        warn_if_tolerated(setting);
    }
    return status;
}
