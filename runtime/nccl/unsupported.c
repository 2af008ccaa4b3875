/* The rest of NCCL's exports. They exist so that programs link and load, and so that no call
 * reaches another copy of NCCL in the process. None reads its arguments. */
#include "runtime/nccl/abi.h"
#include "runtime/nccl/caller.h"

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

UNSUPPORTED(ncclGetCftDeviceLeInfo)
UNSUPPORTED(ncclGetMultimemDeviceLeInfo)
UNSUPPORTED(ncclGetPeerDeviceLeInfo)
UNSUPPORTED(ncclGinBarrierCreateRequirement)
UNSUPPORTED(ncclGinInboxA2ACreateRequirement)
UNSUPPORTED(ncclGinOutboxCreateRequirement)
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
UNSUPPORTED(ncclResetDebugInit)
UNSUPPORTED(ncclResetDebugInitInternal)
