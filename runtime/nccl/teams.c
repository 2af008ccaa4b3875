/* NCCL's teams, and the buffers that its barriers and all-to-all sessions need. */
#include "runtime/nccl/caller.h"
#include "runtime/nccl/device_structs.h"

enum team_kind {
    WORLD,
    LOAD_STORE,
    RAIL,
    ALONE
};

/* These functions have no status to return, so after an error they give an empty team. */
static struct nccl_team team_of(tutti_comm *comm, enum team_kind kind)
{
    struct nccl_facts facts;
    if (nccl_read_facts(comm, &facts) != TUTTI_OK) {
        return (struct nccl_team){0, -1, 0};
    }
    struct nccl_team near = nccl_load_store_team(&facts);
    const struct nccl_team teams[] = {
        [WORLD] = {facts.ranks, facts.rank, 1},
        [LOAD_STORE] = near,
        [RAIL] = {facts.ranks / near.ranks, facts.rank / near.ranks, near.ranks},
        [ALONE] = {1, 0, 1},
    };
    return teams[kind];
}

NCCL_FUNCTION(struct nccl_team, ncclTeamWorld, tutti_comm *comm)
{
    return team_of(comm, WORLD);
}

NCCL_FUNCTION(struct nccl_team, ncclTeamLsa, tutti_comm *comm)
{
    return team_of(comm, LOAD_STORE);
}

NCCL_FUNCTION(struct nccl_team, ncclTeamRail, tutti_comm *comm)
{
    return team_of(comm, RAIL);
}

/* No peer is reached through the compute fabric transport. */
NCCL_FUNCTION(struct nccl_team, ncclTeamCft, tutti_comm *comm, int mode)
{
    (void)mode;
    return team_of(comm, ALONE);
}

NCCL_FUNCTION(struct nccl_team, ncclTeamCftMultimem, tutti_comm *comm)
{
    return team_of(comm, ALONE);
}

static int convert_rank(struct nccl_team from, int rank, struct nccl_team to)
{
    return to.ranks > 0 ? to.rank + (rank - from.rank) * from.stride : -1;
}

NCCL_FUNCTION(int, ncclTeamRankToWorld, tutti_comm *comm, struct nccl_team team, int rank)
{
    return convert_rank(team, rank, team_of(comm, WORLD));
}

NCCL_FUNCTION(int, ncclTeamRankToLsa, tutti_comm *comm, struct nccl_team team, int rank)
{
    return convert_rank(team, rank, team_of(comm, LOAD_STORE));
}

static tutti_status require_buffer(size_t bytes, size_t alignment, int count,
                                   struct nccl_session_handle *handle,
                                   struct nccl_resource_requirement *requirement)
{
    NCCL_TRY(nccl_require_pointer("outHandle", handle));
    NCCL_TRY(nccl_require_pointer("outReq", requirement));
    handle->count = count;
    *requirement = (struct nccl_resource_requirement){
        .bytes = bytes, .alignment = alignment, .resource = &handle->resource};
    return TUTTI_OK;
}

NCCL_API(ncclLsaBarrierCreateRequirement, struct nccl_team team, int barriers,
         struct nccl_session_handle *handle, struct nccl_resource_requirement *requirement)
{
    NCCL_TRY(NCCL_GUARD_CALLER(ncclLsaBarrierCreateRequirement));
    if (barriers < 0 || team.ranks < 1) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT,
                           "nBarriers is %d and the team has %d ranks, expected at least 0 and 1",
                           barriers, team.ranks);
    }
    return require_buffer(nccl_barrier_bytes(barriers, team.ranks), sizeof(uint32_t), barriers,
                          handle, requirement);
}

/* A slot carries 8 bytes. */
NCCL_FUNCTION(int, ncclLLA2ACalcSlots, int elements, int element_bytes)
{
    return NCCL_GUARD_CALLER(ncclLLA2ACalcSlots) == TUTTI_OK ? elements * ((element_bytes + 7) / 8)
                                                             : -1;
}

/* A block has a line for its epoch, and two for each slot. */
NCCL_API(ncclLLA2ACreateRequirement, int blocks, int slots, struct nccl_session_handle *handle,
         struct nccl_resource_requirement *requirement)
{
    const size_t line_bytes = 16;
    NCCL_TRY(NCCL_GUARD_CALLER(ncclLLA2ACreateRequirement));
    if (blocks < 0 || slots < 0) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT,
                           "nBlocks is %d and nSlots is %d, expected 0 or more", blocks, slots);
    }
    return require_buffer((size_t)blocks * (1 + 2 * (size_t)slots) * line_bytes, line_bytes, slots,
                          handle, requirement);
}
