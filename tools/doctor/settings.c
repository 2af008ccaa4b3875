/* The environment and the configuration files: bad values, misspelt names, and variables that have
 * no effect. */
#include <stdio.h>
#include <stdlib.h>

#include "base/environment.h"
#include "tools/doctor/checks.h"
#include "topology/discover.h"

static const char value_remedy[] = "Correct or unset it; tutti settings lists the values.";

void forget_bad_settings(void)
{
    struct tutti_error error;
    int64_t value;
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        /* One name can hide a bad value under the other. An empty value hides a file's. */
        while (tutti_setting_number(setting, &value, &error) != TUTTI_OK) {
            setenv(tutti_setting_name(setting), "", 1);
        }
    }
}

static void check_alias(struct findings *findings, enum tutti_setting setting)
{
    const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
    struct tutti_variable winner = tutti_setting_variable(setting);
    if (entry->alias == NULL) {
        return;
    }
    struct tutti_variable other =
        tutti_variable_find(strcmp(winner.name, entry->name) == 0 ? entry->alias : entry->name);
    if (other.text != NULL && other.text[0] != '\0' && strcmp(other.text, winner.text) != 0) {
        findings_note(findings, "Unset one of the two.", "%s=%.100s%s overrides %s=%.100s%s",
                      winner.name, winner.text, winner.place, other.name, other.text, other.place);
    }
}

static void check_values(struct findings *findings)
{
    char valid[600] = "";
    struct tutti_error error;
    int64_t value;
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        struct tutti_variable variable = tutti_setting_variable(setting);
        if (variable.text == NULL) {
            continue;
        }
        if (tutti_setting_number(setting, &value, &error) != TUTTI_OK) {
            findings_problem(findings, value_remedy, "%s", error.text);
        } else if (tutti_setting_is_tolerated(setting, &error)) {
            findings_note(findings, value_remedy, "%s", error.text);
        } else {
            list_append(valid, sizeof valid, "%s=%s%s", variable.name, variable.text,
                        variable.place);
        }
        check_alias(findings, setting);
    }
    if (valid[0] != '\0') {
        findings_ok(findings, "in force: %s", valid);
    } else if (findings_count(findings, VERDICT_PROBLEM) == 0) {
        findings_ok(findings, "all have their defaults");
    }
}

struct names_check {
    struct findings *findings;
    char ignored[560];
};

static void check_name(struct tutti_variable variable, void *context)
{
    struct names_check *check = context;
    char remedy[128];
    if (tutti_environment_knows(variable.name)) {
        return;
    }
    if (strncmp(variable.name, "TUTTI_", strlen("TUTTI_")) == 0) {
        snprintf(remedy, sizeof remedy, "Did you mean %s?",
                 tutti_environment_nearest(variable.name));
        findings_note(check->findings, remedy, "%s%s is not a setting", variable.name,
                      variable.place);
    } else {
        list_append(check->ignored, sizeof check->ignored, "%s", variable.name);
    }
}

static void check_files(struct findings *findings)
{
    for (int source = TUTTI_FROM_USER_FILE; source <= TUTTI_FROM_SYSTEM_FILE; source++) {
        if (tutti_variables_failure(source) != NULL) {
            findings_note(findings, "Correct the file, or its name in NCCL_CONF_FILE.", "%s",
                          tutti_variables_failure(source));
        }
    }
}

static void check_names(struct findings *findings)
{
    struct names_check check = {findings, ""};
    tutti_variables_visit(check_name, &check);
    if (check.ignored[0] != '\0') {
        findings_note(findings, "Check their spelling against tutti settings, or unset them.",
                      "these mean nothing to Tutti: %s", check.ignored);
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
    struct tutti_error warning;
    const char *file = tutti_setting_topology_file(&warning);
    findings_begin(findings, "settings", "reading the environment");
    check_files(findings);
    check_values(findings);
    check_names(findings);
    if (warning.status != TUTTI_OK) {
        findings_note(findings, "Mount the file, or unset the variable.", "%s", warning.text);
    }
    if (file != NULL) {
        check_topology_file(findings, file);
    }
}
