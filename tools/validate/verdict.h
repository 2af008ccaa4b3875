/* The overall verdict of tutti doctor --full. It only reads the validation. */
#pragma once

#include "tools/validate/validate.h"

struct conclusion {
    bool is_sound;
    char text[1024];
    char settings[256]; /* that turn off the paths that have failed, with spaces between them */
};

struct conclusion validate_conclude(const struct validation *validation);
