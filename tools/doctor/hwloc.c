/* Whether hwloc loads, and can read this machine. */
#include "tools/doctor/checks.h"
#include "topology/discover.h"

void check_hwloc(struct findings *findings)
{
    static struct tutti_machine machine;
    struct tutti_error error;
    findings_begin(findings, "hwloc", "reading the machine's layout");
    if (tutti_machine_read_hwloc(&machine, &error) != TUTTI_OK) {
        findings_note(findings,
                      "Install Tutti again, or hwloc 2 (libhwloc15 on Debian and Ubuntu). Without "
                      "it, threads, memory and NICs are not chosen near each GPU.",
                      "NUMA nodes and NICs are unknown: %s", error.text);
    } else {
        findings_ok(findings, "it found %d NUMA node%s and %d NIC%s", machine.numa_count,
                    plural(machine.numa_count), machine.nic_count, plural(machine.nic_count));
    }
}
