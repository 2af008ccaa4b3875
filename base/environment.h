/*
 * Reads the whole environment, and logs what is wrong with it: doubtful values, and names that are
 * no settings. It is apart from settings.h because the log itself has settings. Any thread may
 * call.
 */
#pragma once

#include "base/settings.h"

/* Reads all settings as tutti_setting_number does, and warns once of each value that is only
 * tolerated. */
TUTTI_MUST_CHECK tutti_status tutti_settings_read(struct tutti_settings *settings,
                                                  struct tutti_error *error);

/* Whether the library or the build reads a variable of that name. */
bool tutti_environment_knows(const char *name);

/* The setting whose name is most like it. */
const char *tutti_environment_nearest(const char *name);

/* Warns of what it cannot read in the configuration files, and of each unknown TUTTI_ name, with
 * the nearest known one. It lists NCCL's unknown names at INFO. */
void tutti_environment_review(void);
