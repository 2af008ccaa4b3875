/* Which NIC each GPU uses. The answer depends only on the machine, so processes that ask on their
 * own, in whatever communicator, spread over the NICs. Any thread may ask. */
#pragma once

#include "topology/machine.h"

/* A port that a process can really use. A text that is unknown is empty. */
struct tutti_usable_port {
    const char *name; /* of its device */
    const char *bus_id;
    const char *physical_bus_id; /* of the NIC, if the device is one of its virtual functions */
};

/* The index of the GPU's port. There are 1 to TUTTI_NIC_LIMIT, in the order of their bus ids. */
int tutti_machine_choose_port(const struct tutti_machine *machine, int gpu,
                              const struct tutti_usable_port *ports, int count);

/* The bus id of the GPU's nearest NIC, or its name if the bus id does not tell it from the others.
 * NULL if there is no NIC. */
const char *tutti_machine_nic_near(const struct tutti_machine *machine, int gpu);

/* For the discovery, once the description is complete: sets each GPU's `nic`. */
void tutti_machine_assign_nics(struct tutti_machine *machine);
