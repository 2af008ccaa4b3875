/*
 * What is inside a tutti_id: a communicator's identity, and the addresses of its rendezvous' root.
 * The process that makes an id, its maker, owns that root until it is closed. Any thread but the
 * control thread may call.
 */
#pragma once

#include "multinode/rendezvous/hub.h"

struct tutti_unique_id {
    uint32_t magic;
    uint32_t wire_version;
    struct tutti_identity identity;
    uint64_t origin;                  /* the node on which it was made; 0 if any could have */
    struct tutti_addresses addresses; /* of the root; none if its maker had no network */
    uint32_t rank_zero_hosts;         /* the root; if this is 0, the id's maker hosts it */
};

/* Also opens the root in this process, unless NCCL_COMM_ID fixes the id. */
TUTTI_MUST_CHECK tutti_status tutti_unique_id_create(tutti_id *id, struct tutti_error *error);

TUTTI_MUST_CHECK tutti_status tutti_unique_id_decode(const tutti_id *id,
                                                     struct tutti_unique_id *unique_id,
                                                     struct tutti_error *error);

/* Closes the root of that name, and returns whether it was in this process. `failure` is as for
 * tutti_hub_close. */
bool tutti_unique_id_close_root(uint64_t name, const struct tutti_error *failure);

/* Tells the maker of the id to close its root. It waits at most half a second for each address. */
void tutti_unique_id_release_root(const struct tutti_unique_id *unique_id);

/* Whether a rank with that node number and those addresses could listen in the maker's place. */
bool tutti_unique_id_can_reopen(const struct tutti_unique_id *unique_id, uint64_t node,
                                const struct tutti_addresses *addresses);

/* Remembers an id that has served several nodes, none of which can reopen its root. `neighbours` is
 * the number of ranks on this node. */
void tutti_unique_id_spend(const struct tutti_unique_id *unique_id, int neighbours);

/* Fails if the id has been spent, unless the ranks are few enough to be all on this node. */
TUTTI_MUST_CHECK tutti_status tutti_unique_id_check_unspent(const struct tutti_unique_id *unique_id,
                                                            int ranks, struct tutti_error *error);

/* The same for all containers on one running kernel. */
uint64_t tutti_machine_number(void);

/* Differs between ranks that cannot share a node: by machine, user or NCCL_HOSTID. */
uint64_t tutti_node_number(void);
