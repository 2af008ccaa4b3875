/* The rest of NCCL's exports. They exist so that programs link and load, and so that no call
 * reaches another copy of NCCL in the process. None reads its arguments. */
#include "runtime/nccl/abi.h"
#include "runtime/nccl/caller.h"

/* NCCL's ncclTeam_t. */
struct nccl_team {
    int ranks;
    int rank;
    int stride;
};

static tutti_status refuse(const char *function, tutti_status caller_status)
{
    return caller_status != TUTTI_OK
               ? caller_status
               : nccl_reject(TUTTI_ERROR_USAGE, "%s is not supported by Tutti", function);
}

#define UNSUPPORTED(name)                              \
    NCCL_API(name, void)                               \
    {                                                  \
        return refuse(#name, NCCL_GUARD_CALLER(name)); \
    }

/* For a function that has no status to return: it reports the error, and gives an empty answer. */
#define UNSUPPORTED_VALUE(Result, name, ...)    \
    NCCL_FUNCTION(Result, name, void)           \
    {                                           \
        refuse(#name, NCCL_GUARD_CALLER(name)); \
        return (Result){__VA_ARGS__};           \
    }

UNSUPPORTED(ncclCommGetUniqueId)
UNSUPPORTED(ncclCommGrow)
UNSUPPORTED(ncclCommResume)
UNSUPPORTED(ncclCommSuspend)
UNSUPPORTED(ncclDevCommCreate)
UNSUPPORTED(ncclDevCommDestroy)
UNSUPPORTED(ncclGetCftDeviceLeInfo)
UNSUPPORTED(ncclGetLsaDevicePointer)
UNSUPPORTED(ncclGetLsaMultimemDevicePointer)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo)
UNSUPPORTED(ncclGetMultimemDevicePointer)
UNSUPPORTED(ncclGetPeerDeviceLeInfo)
UNSUPPORTED(ncclGetPeerDevicePointer)
UNSUPPORTED(ncclGinBarrierCreateRequirement)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement)
UNSUPPORTED(ncclGinOutboxCreateRequirement)
UNSUPPORTED(ncclLLA2ACreateRequirement)
UNSUPPORTED(ncclLsaBarrierCreateRequirement)
UNSUPPORTED(ncclParamBind)
UNSUPPORTED(ncclParamDumpAll)
UNSUPPORTED(ncclParamGet)
UNSUPPORTED(ncclParamGetAllParameterKeys)
UNSUPPORTED(ncclParamGetI16)
UNSUPPORTED(ncclParamGetI32)
UNSUPPORTED(ncclParamGetI64)
UNSUPPORTED(ncclParamGetI8)
UNSUPPORTED(ncclParamGetParameter)
UNSUPPORTED(ncclParamGetStr)
UNSUPPORTED(ncclParamGetU16)
UNSUPPORTED(ncclParamGetU32)
UNSUPPORTED(ncclParamGetU64)
UNSUPPORTED(ncclParamGetU8)
UNSUPPORTED(ncclSetEncryption)

UNSUPPORTED_VALUE(int, ncclLLA2ACalcSlots, -1)
UNSUPPORTED_VALUE(int, ncclTeamRankToLsa, -1)
UNSUPPORTED_VALUE(int, ncclTeamRankToWorld, -1)
UNSUPPORTED_VALUE(struct nccl_team, ncclTeamCft, 0, -1, 0)
UNSUPPORTED_VALUE(struct nccl_team, ncclTeamCftMultimem, 0, -1, 0)
UNSUPPORTED_VALUE(struct nccl_team, ncclTeamLsa, 0, -1, 0)
UNSUPPORTED_VALUE(struct nccl_team, ncclTeamRail, 0, -1, 0)
UNSUPPORTED_VALUE(struct nccl_team, ncclTeamWorld, 0, -1, 0)
UNSUPPORTED(ncclResetDebugInit)
UNSUPPORTED(ncclResetDebugInitInternal)
