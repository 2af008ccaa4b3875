/* What a NIC reports outside its completion queues. One thread at a time may ask of a port. */
#pragma once

#include "multinode/rdma/nic.h"

/* Logs the events that have come, and does not wait for any. It fails after one from which the
 * port's connections cannot recover. */
TUTTI_MUST_CHECK tutti_status tutti_nic_take_events(const struct tutti_nic_port *port,
                                                    struct tutti_error *error);
