/* Prints a machine for tutti topo, as a tree or as JSON. These functions only read the machine. */
#pragma once

#include <stdio.h>

#include "topology/machine.h"

/* Prints a set of CPUs as ranges, as in "0-3,8". */
void topo_print_cpus(FILE *file, const cpu_set_t *cpus);

void topo_print_tree(const struct tutti_machine *machine);
void topo_print_json(FILE *file, const struct tutti_machine *machine);
