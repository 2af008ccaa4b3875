/* The RDMA port that a rank uses. */
#pragma once

#include <stdbool.h>

#include "base/verbs.h"

/* It starts zeroed, and closing it undoes as much as was made. */
struct tutti_nic_port {
    struct ibv_context *context;
    struct ibv_pd *domain;
    uint8_t number;
    struct ibv_port_attr attributes;
    struct ibv_gid_entry gid;
    uint8_t service_level;
    uint8_t traffic_class;
    uint16_t pkey_index;
    uint8_t timeout; /* this and the next are for the connections that carry data */
    uint8_t retries;
};

/* The floating LID in an InfiniBand GID, by which other subnets reach the port; 0 if it has none.
 */
static inline uint16_t tutti_gid_flid(const union ibv_gid *gid)
{
    return (uint16_t)(gid->raw[4] << 8 | gid->raw[5]);
}

/* Among the active ports that the settings allow, it takes the device whose PCI address or name is
 * `nearest`, which may be NULL, and else the one whose turn it is. `traffic_class` is the
 * communicator's, which the settings override. */
TUTTI_MUST_CHECK tutti_status tutti_nic_open(struct tutti_nic_port *port, const char *nearest,
                                             int turn, uint8_t traffic_class,
                                             struct tutti_error *error);
void tutti_nic_close(struct tutti_nic_port *port);

/* Lets peers write to the memory. `dma_buffer` is its descriptor if it is on a GPU, and else -1. */
TUTTI_MUST_CHECK tutti_status tutti_nic_register(const struct tutti_nic_port *port, void *memory,
                                                 size_t bytes, int dma_buffer,
                                                 struct ibv_mr **region, struct tutti_error *error);

/* `region` may be NULL. */
void tutti_nic_deregister(struct ibv_mr *region);

/* A step of opening: takes the GID that the setting names, or else the one that the other
 * settings prefer and that reaches furthest. */
TUTTI_MUST_CHECK tutti_status tutti_nic_choose_gid(struct tutti_nic_port *port,
                                                   struct tutti_error *error);
