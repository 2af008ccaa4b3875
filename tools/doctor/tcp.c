/* The addresses that ranks on other nodes would be given. Nothing is sent to any of them. */
#include <arpa/inet.h>

#include "multinode/tcp/addresses.h"
#include "tools/doctor/checks.h"

static const char interface_remedy[] =
    "For jobs on several nodes, bring up an interface that the others reach, and name it in "
    "NCCL_SOCKET_IFNAME; ip address lists them. NCCL_SOCKET_FAMILY must allow its address.";

static bool is_loopback(const struct in6_addr *host)
{
    return IN6_IS_ADDR_V4MAPPED(host) ? host->s6_addr[12] == IN_LOOPBACKNET
                                      : IN6_IS_ADDR_LOOPBACK(host);
}

static void judge_addresses(struct findings *findings, const struct tutti_addresses *addresses)
{
    char list[TUTTI_ADDRESS_LIMIT * TUTTI_ADDRESS_TEXT] = "";
    bool leaves_machine = false;
    for (int index = 0; index < addresses->count; index++) {
        struct tutti_endpoint endpoint = tutti_endpoint_of(addresses, index);
        char text[TUTTI_ADDRESS_TEXT];
        tutti_endpoint_describe(&endpoint, text);
        list_append(list, sizeof list, "%.*s", (int)(strrchr(text, ':') - text), text);
        leaves_machine |= !is_loopback(&addresses->hosts[index]);
    }
    if (leaves_machine) {
        findings_ok(findings, "other nodes are offered %s", list);
    } else {
        findings_note(findings, interface_remedy, "only loopback is offered: %s", list);
    }
}

static void check_interfaces(struct findings *findings)
{
    struct tutti_addresses addresses;
    struct tutti_error error;
    findings_begin(findings, "TCP", "listing the interfaces");
    if (tutti_addresses_find(&addresses, 0, &error) == TUTTI_OK) {
        judge_addresses(findings, &addresses);
    } else if (tutti_setting_text(TUTTI_SET_SOCKET_INTERFACES) != NULL) {
        findings_problem(findings, interface_remedy, "%s", error.text);
    } else {
        findings_note(findings, interface_remedy, "%s", error.text);
    }
}

static void check_root_address(struct findings *findings, const char *address)
{
    const char *remedy = "Set it to the HOST:PORT at which all nodes reach rank 0, or unset it.";
    const char *name = tutti_setting_name(TUTTI_SET_COMM_ID);
    struct tutti_addresses addresses;
    struct tutti_error error;
    findings_begin(findings, "TCP", "looking up the host in %s", name);
    if (tutti_addresses_parse(&addresses, address, &error) != TUTTI_OK) {
        findings_problem(findings, remedy, "%s", error.text);
    } else if (addresses.count == 0) {
        findings_note(findings, remedy, "%s is %s, which has no address that other nodes can use",
                      name, address);
    } else {
        findings_ok(findings, "the host in %s has an address", name);
    }
}

void check_tcp(struct findings *findings)
{
    const char *address = tutti_setting_text(TUTTI_SET_COMM_ID);
    check_interfaces(findings);
    if (address != NULL) {
        check_root_address(findings, address);
    }
}
