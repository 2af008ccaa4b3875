/* tutti doctor: checks the machine, and gives each finding with its remedy. */
#include <getopt.h>
#include <stdlib.h>

#include "tools/cli/commands.h"
#include "tools/cli/support.h"
#include "tools/doctor/examine.h"

static const char usage[] =
    "usage: tutti doctor [--json] [--timeout SECONDS]\n"
    "\n"
    "Checks the driver, the GPUs, peer access, multicast, the fabric manager, io_uring, memlock,\n"
    "descriptors, the network and the settings. Run it with the job's user and environment.\n"
    "Each finding is ok, a note or a problem. The exit status is 1 if there is a problem.\n"
    "\n"
    "  --json              print JSON\n"
    "  --timeout SECONDS   after which a check counts as hung; 25 by default\n"
    "\n"
    "example: tutti doctor --json | jq '.findings[] | select(.verdict != \"ok\")'\n";

enum {
    DEFAULT_SECONDS = 25, /* with the ending of hung checks, the whole stays under 30 */
    MOST_SECONDS = 3600
};

static int parse_seconds(const char *text)
{
    char *end;
    long seconds = strtol(text, &end, 10);
    if (*end != '\0' || seconds < 1 || seconds > MOST_SECONDS) {
        die(EXIT_USAGE, "--timeout is \"%s\", expected 1 to %d", text, MOST_SECONDS);
    }
    return (int)seconds;
}

int doctor_command(int argc, char **argv)
{
    static struct findings findings;
    const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"timeout", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    void (*print)(const struct findings *) = findings_print;
    int seconds = DEFAULT_SECONDS;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'j') {
            print = findings_print_json;
        } else if (option == 't') {
            seconds = parse_seconds(optarg);
        } else if (option == 'h') {
            fputs(usage, stdout);
            return 0;
        } else {
            die_of_option("doctor", option, argv);
        }
    }
    if (optind < argc) {
        die(EXIT_USAGE, "%s is not an option; see tutti doctor --help", argv[optind]);
    }
    examine_machine(&findings, seconds);
    print(&findings);
    return findings_count(&findings, VERDICT_PROBLEM) > 0 ? EXIT_FAILURE : 0;
}
