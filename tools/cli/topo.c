/* tutti topo: prints a machine as a tree or as JSON. */
#include <getopt.h>
#include <stdlib.h>

#include "base/settings.h"
#include "tools/cli/commands.h"
#include "tools/common/support.h"
#include "tools/topo/topo.h"
#include "topology/discover.h"

static const char usage[] =
    "usage: tutti topo [--file FILE] [--json]\n"
    "\n"
    "Shows this machine's NUMA nodes, GPUs and NICs, and the path that each pair of GPUs takes.\n"
    "NCCL_TOPO_FILE is honoured.\n"
    "\n"
    "  --file FILE   show the machine in this file, in hwloc's XML or NCCL's\n"
    "  --json        print JSON\n"
    "\n"
    "example: tutti topo --json | jq '.gpus[] | {numa, nic}'\n";

int topo_command(int argc, char **argv)
{
    const struct option options[] = {
        {"file", required_argument, NULL, 'f'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    static struct tutti_machine machine;
    bool json = false;
    const char *file = NULL;
    struct tutti_error error;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'f') {
            file = optarg;
        } else if (option == 'j') {
            json = true;
        } else if (option == 'h') {
            fputs(usage, stdout);
            return 0;
        } else {
            die_of_option("topo", option, argv);
        }
    }
    if (optind < argc) {
        die(EXIT_USAGE, "%s is not an option; did you mean --file %s?", argv[optind], argv[optind]);
    }
    tutti_status status =
        file != NULL
            ? tutti_machine_read(&machine, file, &error)
            : tutti_machine_discover(&machine, tutti_setting_text(TUTTI_SET_TOPOLOGY_FILE), &error);
    if (status != TUTTI_OK) {
        die(EXIT_FAILURE, "%s", error.text);
    }
    if (json) {
        topo_print_json(stdout, &machine);
    } else {
        topo_print_tree(&machine);
    }
    return 0;
}
