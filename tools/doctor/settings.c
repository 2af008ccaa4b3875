/* The environment: bad values, misspelt names, and variables that have no effect. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/environment.h"
#include "tools/doctor/checks.h"
#include "topology/machine.h"

static const char value_remedy[] = "Correct or unset it; tutti settings lists the values.";

void forget_bad_settings(void)
{
    struct tutti_error error;
    int64_t value;
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        /* One name can hide a bad value under the other. */
        while (tutti_setting_number(setting, &value, &error) != TUTTI_OK) {
            unsetenv(tutti_setting_name(setting));
        }
    }
}

static void check_alias(struct findings *findings, enum tutti_setting setting)
{
    const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
    const char *other = entry->alias != NULL ? getenv(entry->alias) : NULL;
    const char *text = tutti_setting_text(setting);
    if (other != NULL && other[0] != '\0' && strcmp(other, text) != 0) {
        findings_note(findings, "Unset one of the two.", "%s=%.100s overrides %s=%.100s",
                      entry->name, text, entry->alias, other);
    }
}

static void check_values(struct findings *findings)
{
    char valid[600] = "";
    struct tutti_error error;
    int64_t value;
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        const char *text = tutti_setting_text(setting);
        if (text == NULL) {
            continue;
        }
        if (tutti_setting_number(setting, &value, &error) != TUTTI_OK) {
            findings_problem(findings, value_remedy, "%s", error.text);
        } else {
            list_append(valid, sizeof valid, "%s=%s", tutti_setting_name(setting), text);
        }
        check_alias(findings, setting);
    }
    if (valid[0] != '\0') {
        findings_ok(findings, "in force: %s", valid);
    } else if (findings_count(findings, VERDICT_PROBLEM) == 0) {
        findings_ok(findings, "all have their defaults");
    }
}

static void check_names(struct findings *findings)
{
    char ignored[560] = "";
    for (char **entry = environ; *entry != NULL; entry++) {
        char name[128];
        char remedy[128];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (tutti_environment_knows(name)) {
            continue;
        }
        if (strncmp(name, "TUTTI_", strlen("TUTTI_")) == 0) {
            snprintf(remedy, sizeof remedy, "Did you mean %s?", tutti_environment_nearest(name));
            findings_note(findings, remedy, "%s is not a setting", name);
        } else if (strncmp(name, "NCCL_", strlen("NCCL_")) == 0) {
            list_append(ignored, sizeof ignored, "%s", name);
        }
    }
    if (ignored[0] != '\0') {
        findings_note(findings, "Check their spelling against tutti settings, or unset them.",
                      "these mean nothing to Tutti: %s", ignored);
    }
}

static void check_topology_file(struct findings *findings, const char *file)
{
    static struct tutti_machine machine;
    const char *name = tutti_setting_name(TUTTI_SET_TOPOLOGY_FILE);
    struct tutti_error error;
    findings_begin(findings, "settings", "reading the file in %s", name);
    if (tutti_machine_read(&machine, file, &error) != TUTTI_OK) {
        findings_problem(findings, "Correct the file, or unset the variable.",
                         "%s cannot be used: %s", name, error.text);
    }
}

void check_settings(struct findings *findings)
{
    const char *file = tutti_setting_text(TUTTI_SET_TOPOLOGY_FILE);
    findings_begin(findings, "settings", "reading the environment");
    check_values(findings);
    check_names(findings);
    if (file != NULL) {
        check_topology_file(findings, file);
    }
}
