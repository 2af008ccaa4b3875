/* Picks the sources of a description, and the order in which they add to it. */
#include "topology/discover.h"

#include <stdlib.h>

#include "base/log.h"
#include "topology/nics.h"
#include "topology/sources.h"

/* Works out what follows from all the sources together. */
static void conclude(struct tutti_machine *machine)
{
    tutti_machine_assign_nics(machine);
    for (int gpu = 0; gpu < machine->gpu_count && machine->switch_count == 0; gpu++) {
        machine->switch_count = machine->gpus[gpu].on_switch;
    }
}

tutti_status tutti_machine_read(struct tutti_machine *machine, const char *file,
                                struct tutti_error *error)
{
    bool is_partial;
    memset(machine, 0, sizeof *machine);
    TUTTI_TRY(tutti_source_file(machine, file, &is_partial, error));
    conclude(machine);
    return TUTTI_OK;
}

static tutti_status complete_by_hwloc(struct tutti_machine *machine, struct tutti_error *error)
{
    struct tutti_machine *found = calloc(1, sizeof *found);
    tutti_status status = TUTTI_OK;
    if (found == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    if (tutti_source_hwloc(found, NULL, error) == TUTTI_OK) {
        status = tutti_machine_complete(machine, found, error);
    } else {
        tutti_log(TUTTI_LOG_WARN, "this machine's NUMA nodes and NICs are unknown: %s",
                  error->text);
    }
    free(found);
    return status;
}

tutti_status tutti_machine_discover(struct tutti_machine *machine, const char *file,
                                    struct tutti_error *error)
{
    bool is_partial = true;
    memset(machine, 0, sizeof *machine);
    if (file != NULL) {
        TUTTI_TRY(tutti_source_file(machine, file, &is_partial, error));
    }
    if (is_partial) {
        TUTTI_TRY(complete_by_hwloc(machine, error));
    }
    if (tutti_source_nvml(machine, error) != TUTTI_OK) {
        tutti_log(TUTTI_LOG_INFO, "NVLinks are unknown: %s", error->text);
    }
    conclude(machine);
    return TUTTI_OK;
}

tutti_status tutti_machine_read_hwloc(struct tutti_machine *machine, struct tutti_error *error)
{
    memset(machine, 0, sizeof *machine);
    TUTTI_TRY(tutti_source_hwloc(machine, NULL, error));
    conclude(machine);
    return TUTTI_OK;
}
