/* A rank's seat at a meeting of all ranks, on all nodes. It lasts for one init, or one split. */
#pragma once

#include "ipc/sockets/liveness.h"
#include "multinode/rendezvous/round.h"
#include "multinode/rendezvous/unique_id.h"
#include "multinode/tcp/connect.h"

struct tutti_rendezvous {
    /* The caller's. */
    struct tutti_unique_id unique_id;
    struct tutti_listener
        *listener; /* for the root if rank 0 hosts it; NULL opens the invitation's */
    const struct tutti_mesh *mesh; /* leaving it ends the meeting */
    const char *purpose;           /* such as "init" */
    int rank;
    int ranks;
    double timeout; /* for each round */
    struct tutti_cancel_check
        cancel_check; /* for ranks that die before they come; it may be empty */
    void (*release_cancel_check)(void *context); /* at the close; it may be NULL */
    struct tutti_record root_rank; /* the rank whose door the invitation names, if that is known */

    uint64_t node; /* once it is open: the same for just the ranks that can pass descriptors */

    int socket;
    struct tutti_reader reader;
    struct tutti_record host; /* of the node's hub */
    struct tutti_hub *hub;    /* the node's, if this rank hosts it */
    struct tutti_hub *root;
    bool seeks_root;
    bool root_is_late; /* its machine has taken a call, which its process has not answered */
    uint32_t round_number;
    double start; /* on the clock of tutti_running_seconds */
    double next_report;
    char absence[400]; /* why the root has not been reached */
};

/* Close it whether or not this succeeds. */
TUTTI_MUST_CHECK tutti_status tutti_rendezvous_open(struct tutti_rendezvous *rendezvous,
                                                    struct tutti_error *error);

/* Gives every rank the `bytes`, 1 to TUTTI_RECORD_LIMIT, of every rank, in rank order. */
TUTTI_MUST_CHECK tutti_status tutti_rendezvous_all_gather(struct tutti_rendezvous *rendezvous,
                                                          const void *mine, void *all, size_t bytes,
                                                          struct tutti_error *error);

/* The rendezvous must be open. */
struct tutti_exchange tutti_rendezvous_exchange(struct tutti_rendezvous *rendezvous);

/* Between two rounds: fails if a rank has. `rendezvous` is a struct tutti_rendezvous, open or not.
 */
TUTTI_MUST_CHECK tutti_status tutti_rendezvous_check(void *rendezvous, struct tutti_error *error);

/* Closes the root, in whichever process it is. Ranks on one node do that after the first round, so
 * that it is gone before any of them can use the id again. The meeting need not be open. */
void tutti_rendezvous_drop_root(struct tutti_rendezvous *rendezvous);

/* Unless `failure` is NULL, the ranks that are still in a round get it. */
void tutti_rendezvous_close(struct tutti_rendezvous *rendezvous, const struct tutti_error *failure);
