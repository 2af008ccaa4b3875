/* tutti status: shows a running job from outside. */
#include <getopt.h>
#include <stdlib.h>

#include "tools/cli/commands.h"
#include "tools/common/support.h"
#include "tools/status/show.h"

static const char usage[] =
    "usage: tutti status [--json] PID\n"
    "\n"
    "Shows the calls of each communicator and rank of a job on this machine, and who holds up "
    "whom.\n"
    "PID is one of your own processes: any rank, or the launcher. It works on stopped ranks too.\n"
    "\n"
    "  --json   print JSON\n"
    "\n"
    "example: tutti status $(pgrep -o -f torchrun)\n";

int status_command(int argc, char **argv)
{
    const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    void (*show)(const struct snapshot *) = show_as_text;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'j') {
            show = show_as_json;
        } else if (option == 'h') {
            fputs(usage, stdout);
            return 0;
        } else {
            die_of_option("status", option, argv);
        }
    }
    if (optind + 1 != argc) {
        die(EXIT_USAGE, "status takes one process id; see tutti status --help");
    }
    struct snapshot snapshot = snapshot_take((int)parse_amount("PID", argv[optind], 1, INT32_MAX));
    show(&snapshot);
    free(snapshot.members);
    return 0;
}
