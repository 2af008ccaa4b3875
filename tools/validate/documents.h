/* Writes the two files of the report of tutti doctor --full. The caller opens and closes them. */
#pragma once

#include "tools/validate/validate.h"

/* The HTML page needs no other file, and has no script. */
void validate_write_page(FILE *file, const struct validation *validation);

void validate_write_json(FILE *file, const struct validation *validation);
