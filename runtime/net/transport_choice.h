/* Chooses between RDMA and TCP, and how many couriers carry the data. Init's thread calls both
 * functions, on an entered device. */
#pragma once

#include "multinode/rendezvous/client.h"
#include "runtime/members/peer_info.h"
#include "runtime/net/net.h"

/* Opens a NIC if the rank has one that it may use. Returns the link layer for its peer_info. */
int32_t tutti_net_offer_rdma(struct tutti_net *net);

/* Collective. RDMA stays in use only if every rank has offered it and it passes a self-test. */
TUTTI_MUST_CHECK tutti_status tutti_net_choose_transport(struct tutti_net *net,
                                                         const struct tutti_peer_info *all,
                                                         struct tutti_rendezvous *rendezvous,
                                                         struct tutti_error *error);
