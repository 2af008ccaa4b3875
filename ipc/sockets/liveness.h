/*
 * How a rank tells its mesh of a failure, and learns which peers have failed or left
 * (tutti_mesh_leave) and why. Any thread may call these while the mesh exists. They take the
 * control lock, so the caller must not hold it.
 */
#pragma once

#include "base/ranks.h"
#include "ipc/sockets/mesh.h"

/* The prefix of the close reason of a rank whose communicator has failed, but can still be
 * shrunk. */
#define TUTTI_FAILED "failed: "

bool tutti_mesh_has_left(const struct tutti_mesh *mesh);

/* Sends this rank's error to its peers. Only the first call does anything. Exchanges go on
 * working. */
void tutti_mesh_send_error(struct tutti_mesh *mesh, const struct tutti_error *cause);

/* From now on the mesh sets a peer's bit in `*word` when that peer sends an error or goes, and all
 * bits when this rank leaves. NULL stops that. */
void tutti_mesh_report_departures(struct tutti_mesh *mesh, uint64_t *word);

/* Fails if a peer has gone. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_check_peers(const struct tutti_mesh *mesh,
                                                     struct tutti_error *error);

/* Fails if a peer with one of those names has gone, unless its reason starts with TUTTI_FAILED. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_check_alive(const struct tutti_mesh *mesh,
                                                     const struct tutti_ranks *names,
                                                     struct tutti_error *error);

/* Fails with a peer's error if that says that the ranks' calls differ. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_check_mismatch(const struct tutti_mesh *mesh,
                                                        struct tutti_error *error);

/* Sets `reason` to why a peer has given up or gone. The peer's frame may still be on its way, and
 * gets half a second from the first call. In that time this waits if it `may_wait`, and else
 * returns false to say that `reason` is provisional. */
bool tutti_mesh_await_reason(struct tutti_mesh *mesh, int rank, bool may_wait,
                             struct tutti_error *reason);
