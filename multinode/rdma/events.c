/* Reads a device's asynchronous events, and names them. */
#include "multinode/rdma/events.h"

#include <poll.h>

#include "base/log.h"

/* A port that is down may come back before the retries end. A queue pair that has failed also fails
 * its work requests, which name the peer. */
static tutti_status judge(const struct tutti_nic_port *port, const struct ibv_async_event *event,
                          struct tutti_error *error)
{
    enum ibv_event_type type = event->event_type;
    const char *name = tutti_verbs.ibv_event_type_str(type);
    bool is_bad = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                  type == IBV_EVENT_QP_ACCESS_ERR ||
                  (type == IBV_EVENT_PORT_ERR && event->element.port_num == port->number);
    struct tutti_error report;
    tutti_error_set(&report, TUTTI_ERROR_SYSTEM, "RDMA port %s:%u reports: %s",
                    port->context->device->name, port->number, name);
    if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR) {
        *error = report;
        return error->status;
    }
    tutti_log(is_bad ? tutti_warn_once(report.text, "") : TUTTI_LOG_INFO, "%s", report.text);
    return TUTTI_OK;
}

tutti_status tutti_nic_take_events(const struct tutti_nic_port *port, struct tutti_error *error)
{
    struct ibv_async_event event;
    while (poll(&(struct pollfd){port->context->async_fd, POLLIN, 0}, 1, 0) > 0 &&
           tutti_verbs.ibv_get_async_event(port->context, &event) == 0) {
        tutti_verbs.ibv_ack_async_event(&event);
        TUTTI_TRY(judge(port, &event, error));
    }
    return TUTTI_OK;
}
