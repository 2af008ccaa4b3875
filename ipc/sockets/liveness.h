/* How a node's ranks tell each other that they will send nothing more, and why. Any thread may call
 * these. */
#pragma once

#include "base/ranks.h"
#include "ipc/sockets/mesh.h"

/* Starts the reason of a rank that has left, but whose communicator is still of some use. */
#define TUTTI_FAILED "failed: "

/* Tells the peers why, as in "rank 3 ...", and closes the connections. It ends a join or an
 * exchange that another thread is in. */
void tutti_mesh_leave(struct tutti_mesh *mesh, const char *reason);

bool tutti_mesh_has_left(const struct tutti_mesh *mesh);

/* Tells the peers, the first time, what has made this rank fail. Exchanges go on working. */
void tutti_mesh_send_error(struct tutti_mesh *mesh, const struct tutti_error *cause);

/* From now on, sets a peer's bit in the word when it raises an alarm, or when either of the two
 * goes. NULL stops it. */
void tutti_mesh_report_departures(struct tutti_mesh *mesh, uint64_t *word);

/* Fails if a peer has gone. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_check_peers(const struct tutti_mesh *mesh,
                                                     struct tutti_error *error);

/* Fails if a peer with one of those names has gone, and not for a failure. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_check_alive(const struct tutti_mesh *mesh,
                                                     const struct tutti_ranks *names,
                                                     struct tutti_error *error);

/* Fails if a peer has raised an alarm because ranks disagree. */
TUTTI_MUST_CHECK tutti_status tutti_mesh_check_mismatch(const struct tutti_mesh *mesh,
                                                        struct tutti_error *error);

/* Why a peer that has given up or gone has done so. Its word may still be on its way, for half a
 * second from the first call. In that time this waits if it `may_wait`, and else returns false. */
bool tutti_mesh_await_reason(struct tutti_mesh *mesh, int rank, bool may_wait,
                             struct tutti_error *fate);

/* Gives 0 if no peer has that name. */
int tutti_mesh_process_of(const struct tutti_mesh *mesh, int name);
