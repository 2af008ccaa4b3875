/* Each RDMA port that the settings allow: its state, its GID, and whether it can pin a depot. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "multinode/rdma/nic.h"
#include "tools/doctor/checks.h"

enum {
    PORT_LIMIT = 256
};

static const char absent_remedy[] =
    "If the machine has InfiniBand or RoCE, install rdma-core 34 or later with the NIC's provider, "
    "and give a container /dev/infiniband.";
static const char choice_remedy[] =
    "Name an active port in NCCL_IB_HCA, or unset it; ibv_devinfo lists the ports.";
static const char access_remedy[] =
    "Check the permissions of /dev/infiniband, and that ibv_devinfo can open it.";
static const char down_remedy[] =
    "If they should be up, check the cables, the interfaces and the subnet manager.";
static const char gid_remedy[] =
    "Give the port's interface a routable IP address, and unset NCCL_IB_GID_INDEX so that each "
    "port picks its own GID.";

struct survey {
    struct tutti_nic_port active[PORT_LIMIT]; /* the ports of a device share its context */
    int count;
    bool has_infiniband;
    char down[400];
};

static bool is_infiniband(const struct tutti_nic_port *port)
{
    return port->attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
}

static void survey_port(struct survey *survey, struct ibv_context *context, uint8_t number)
{
    struct tutti_nic_port port = {context, .number = number};
    int result = tutti_verbs.ibv_query_port(context, number,
                                            (struct _compat_ibv_port_attr *)&port.attributes);
    if (result != 0 || port.attributes.state != IBV_PORT_ACTIVE) {
        list_append(survey->down, sizeof survey->down, "%s:%u", context->device->name, number);
    } else if (survey->count < PORT_LIMIT) {
        survey->active[survey->count++] = port;
        survey->has_infiniband |= is_infiniband(&port);
    }
}

static void survey_device(struct findings *findings, struct survey *survey,
                          struct ibv_device *device)
{
    const char *list = tutti_setting_text(TUTTI_SET_RDMA_DEVICES);
    struct ibv_device_attr about = {.phys_port_cnt = 0};
    findings_begin(findings, "RDMA", "opening %s", device->name);
    if (device->transport_type != IBV_TRANSPORT_IB) {
        findings_note(findings, "To use it by TCP, name its interface in NCCL_SOCKET_IFNAME.",
                      "%s is neither InfiniBand nor RoCE", device->name);
        return;
    }
    struct ibv_context *context = tutti_verbs.ibv_open_device(device);
    if (context == NULL) {
        findings_note(findings, access_remedy, "%s cannot be opened: %m", device->name);
        return;
    }
    tutti_verbs.ibv_query_device(context, &about);
    for (int number = 1; number <= about.phys_port_cnt; number++) {
        if (list == NULL || tutti_list_chooses(list, device->name, number)) {
            survey_port(survey, context, (uint8_t)number);
        }
    }
}

static tutti_status pin_depot(const struct tutti_nic_port *port, struct tutti_error *error)
{
    size_t bytes = (size_t)tutti_setting_value(TUTTI_SET_DEPOT_BYTES);
    struct ibv_mr *region = NULL;
    void *depot = tutti_allocate_pages(bytes);
    tutti_status status = depot != NULL ? tutti_nic_register(port, depot, bytes, -1, &region, error)
                                        : TUTTI_FAIL_MEMORY(error);
    tutti_nic_deregister(region);
    free(depot);
    return status;
}

static void judge_gid(struct findings *findings, const struct tutti_nic_port *port)
{
    char address[INET6_ADDRSTRLEN];
    char text[192];
    bool routed_kind = port->gid.gid_type == IBV_GID_TYPE_ROCE_V2;
    const char *kind = is_infiniband(port) ? "InfiniBand" : routed_kind ? "RoCE v2" : "RoCE v1";
    inet_ntop(AF_INET6, port->gid.gid.raw, address, sizeof address);
    snprintf(text, sizeof text, "%s:%u (%s) pinned a depot, and has GID %u (%s)",
             port->context->device->name, port->number, kind, port->gid.gid_index, address);
    bool link_local = strstr(address, "fe80:") == address || strstr(address, ":169.254.") != NULL;
    if (is_infiniband(port) || (routed_kind && !link_local)) {
        findings_ok(findings, "%s", text);
    } else {
        findings_note(findings, gid_remedy, "%s, which does not cross a router", text);
    }
}

static void check_port(struct findings *findings, struct tutti_nic_port *port)
{
    const char *name = port->context->device->name;
    struct tutti_error error;
    findings_begin(findings, "RDMA", "trying %s:%u", name, port->number);
    port->domain = tutti_verbs.ibv_alloc_pd(port->context);
    if (port->domain == NULL) {
        findings_problem(findings, access_remedy, "%s gives no protection domain: %m", name);
    } else if (tutti_nic_choose_gid(port, &error) != TUTTI_OK) {
        findings_problem(findings, gid_remedy, "%s", error.text);
    } else if (pin_depot(port, &error) != TUTTI_OK) {
        findings_problem(findings, memlock_remedy, "%s", error.text);
    } else {
        judge_gid(findings, port);
    }
}

static void report_none(struct findings *findings, const char *cause)
{
    const char *list = tutti_setting_text(TUTTI_SET_RDMA_DEVICES);
    if (list != NULL) {
        findings_problem(findings, choice_remedy, "%s is %s, but nodes would talk by TCP: %s",
                         tutti_setting_name(TUTTI_SET_RDMA_DEVICES), list, cause);
    } else {
        findings_note(findings, absent_remedy, "nodes talk by TCP: %s", cause);
    }
}

/* Where there is InfiniBand the library leaves the Ethernet ports alone, so their state is moot. */
static void check_ports(struct findings *findings)
{
    static struct survey survey;
    struct ibv_device **devices = tutti_verbs.ibv_get_device_list(NULL);
    for (int index = 0; devices != NULL && devices[index] != NULL; index++) {
        survey_device(findings, &survey, devices[index]);
    }
    for (int index = 0; index < survey.count; index++) {
        if (is_infiniband(&survey.active[index]) == survey.has_infiniband) {
            check_port(findings, &survey.active[index]);
        }
    }
    if (survey.down[0] != '\0') {
        findings_note(findings, down_remedy, "these ports are not active: %s", survey.down);
    }
    if (survey.count == 0) {
        report_none(findings, "there is no active port to use");
    }
}

void check_rdma(struct findings *findings)
{
    struct tutti_error error;
    findings_begin(findings, "RDMA", "listing the devices");
    if (tutti_setting_value(TUTTI_SET_RDMA_DISABLE)) {
        findings_note(findings, "To use InfiniBand or RoCE, unset it.",
                      "%s is set, so nodes talk by TCP",
                      tutti_setting_name(TUTTI_SET_RDMA_DISABLE));
    } else if (tutti_setting_value(TUTTI_SET_NETWORK) == TUTTI_NETWORK_TCP) {
        findings_note(findings, "To use InfiniBand or RoCE, unset it.",
                      "NCCL_NET is Socket, so nodes talk by TCP");
    } else if (tutti_verbs_load(&error) != TUTTI_OK) {
        report_none(findings, error.text);
    } else {
        check_ports(findings);
    }
}
