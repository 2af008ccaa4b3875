/* A proof's two files. */
#pragma once

#include "tools/proof/proof.h"

/* It needs no other file, and has no script. */
void proof_write_page(FILE *file, const struct proof *proof);

void proof_write_json(FILE *file, const struct proof *proof);
