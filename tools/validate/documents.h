/* A proof's two files. */
#pragma once

#include "tools/validate/validate.h"

/* It needs no other file, and has no script. */
void validate_write_page(FILE *file, const struct validation *validation);

void validate_write_json(FILE *file, const struct validation *validation);
