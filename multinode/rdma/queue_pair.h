/*
 * One end of a reliable RDMA connection. The caller owns it, and must destroy it before closing its
 * port. One thread at a time may use it.
 */
#pragma once

#include "multinode/rdma/nic.h"

/* What the other end of a connection must know. */
struct tutti_queue_pair_address {
    union ibv_gid gid;
    uint32_t pair;
    uint16_t lid;
    uint16_t mtu;
    uint32_t first_packet; /* the sequence number with which it begins to send */
};

/* A queue pair, with room for `depth` requests each way, and a completion queue of its own. It
 * starts zeroed. */
struct tutti_queue_pair {
    struct ibv_cq *completions;
    struct ibv_qp *queues;
    struct tutti_queue_pair_address address;
};

/* How long a packet is sent again before the connection fails. */
enum tutti_retry_policy {
    TUTTI_RETRY_BRIEFLY, /* 2 s */
    TUTTI_RETRY_AS_SET   /* as the settings say: by default about as long as TCP's keep-alives */
};

/* `channel` may be NULL. */
TUTTI_MUST_CHECK tutti_status tutti_queue_pair_create(struct tutti_queue_pair *pair,
                                                      const struct tutti_nic_port *port,
                                                      struct ibv_comp_channel *channel,
                                                      uint32_t depth, struct tutti_error *error);
TUTTI_MUST_CHECK tutti_status tutti_queue_pair_connect(const struct tutti_queue_pair *pair,
                                                       const struct tutti_nic_port *port,
                                                       struct tutti_queue_pair_address peer,
                                                       enum tutti_retry_policy policy,
                                                       struct tutti_error *error);

/* Posts the pair's only request, and waits for it. */
TUTTI_MUST_CHECK tutti_status tutti_queue_pair_run(const struct tutti_queue_pair *pair,
                                                   struct ibv_send_wr *request, double seconds,
                                                   struct tutti_error *error);

void tutti_queue_pair_destroy(struct tutti_queue_pair *pair);
