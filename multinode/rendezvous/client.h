/*
 * A rank's side of a rendezvous: all-gathers among all ranks on all nodes, through the hubs of
 * hub.h. A rendezvous lasts for one init or one split, and each all-gather is one round of it.
 *
 * The caller owns the struct, and one thread uses it. Another thread ends a wait by leaving the
 * mesh.
 */
#pragma once

#include "ipc/sockets/liveness.h"
#include "multinode/rendezvous/round.h"
#include "multinode/rendezvous/unique_id.h"
#include "multinode/tcp/connect.h"

struct tutti_rendezvous {
    /* The caller fills in these, and zeroes the rest. */
    struct tutti_unique_id unique_id;
    /* For the root, if rank 0 hosts it. With NULL, rank 0 listens at the id's addresses. */
    struct tutti_listener *listener;
    const struct tutti_mesh *mesh; /* leaving it ends the rendezvous */
    const char *purpose;           /* for messages, such as "init" */
    int rank;
    int ranks;
    double timeout; /* in seconds, for each round */
    /* Detects ranks that die before they come to the first round. It may be empty. */
    struct tutti_cancel_check cancel_check;
    void (*release_cancel_check)(void *context); /* called at the close; it may be NULL */
    struct tutti_record root_rank; /* the rank whose listener the id names, if that is known */

    uint64_t node; /* once it is open: equal in exactly the ranks that can pass descriptors */

    int socket; /* to the node's hub */
    struct tutti_reader reader;
    struct tutti_record host; /* the rank in whose process the node's hub runs */
    struct tutti_hub *hub;    /* the node's, if this rank hosts it */
    struct tutti_hub *root;   /* if this rank hosts it */
    bool seeks_root;   /* this rank hosts the node's hub, which has no connection to the root yet */
    bool root_is_late; /* the root's machine has accepted, but its process has not answered */
    uint32_t round_number;
    double start;       /* of the round, on the clock of tutti_running_seconds */
    double next_report; /* seconds after `start` at which the missing ranks are named */
    char absence[400];  /* why the root has not been reached */
};

/* Connects to the node's hub, and starts one if there is none. Close the rendezvous whether or not
 * this succeeds. */
TUTTI_MUST_CHECK tutti_status tutti_rendezvous_open(struct tutti_rendezvous *rendezvous,
                                                    struct tutti_error *error);

/* The rendezvous must be open. A rank may give 1 to TUTTI_RECORD_LIMIT bytes to an all-gather. */
struct tutti_exchange tutti_rendezvous_exchange(struct tutti_rendezvous *rendezvous);

/* A tutti_cancel_check for use between two rounds. It receives what the hub has sent, and fails if
 * a rank has failed. `rendezvous` is a struct tutti_rendezvous, open or not. */
TUTTI_MUST_CHECK tutti_status tutti_rendezvous_poll(void *rendezvous, struct tutti_error *error);

/* Closes the root, in whichever process it is. Ranks on one node do that after the first round, so
 * that it is gone before any of them can use the id again. The rendezvous need not be open. */
void tutti_rendezvous_drop_root(struct tutti_rendezvous *rendezvous);

/* Unless `failure` is NULL, the ranks that are still in a round get it. */
void tutti_rendezvous_close(struct tutti_rendezvous *rendezvous, const struct tutti_error *failure);
