/* Loads and starts the driver once, and checks that it is new enough. */
#include "base/cuda.h"

#include <pthread.h>

#include "base/phrases.h"
#include "base/settings.h"

struct tutti_cuda tutti_cuda;

static struct tutti_error failure;
static bool absent;

void tutti_cuda_set_error(struct tutti_error *error, CUresult result, const char *function)
{
    const char *name = NULL;
    tutti_cuda.cuGetErrorName(result, &name);
    tutti_error_set(error, TUTTI_ERROR_CUDA, "%s failed with %s (%d)", function,
                    name != NULL ? name : "an unknown error", (int)result);
}

#define SYMBOL(function) {TUTTI_NAME_OF(function), (void *)&tutti_cuda.function},

static tutti_status start_driver(struct tutti_error *error)
{
    static const struct tutti_symbol symbols[] = {SYMBOL(cuInit) SYMBOL(cuGetErrorName)
                                                      SYMBOL(cuDriverGetVersion)};
    tutti_status status = tutti_library_load("libcuda.so.1", symbols, TUTTI_COUNT(symbols), error);
    absent = status == TUTTI_ERROR_SYSTEM;
    TUTTI_TRY(status);
    CUresult result = tutti_cuda.cuInit(0);
    absent = result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY;
    return tutti_cuda_check(error, result, "cuInit");
}

/* The version comes first, since it says more than the name of a missing function. */
static tutti_status load_driver(struct tutti_error *error)
{
    static const struct tutti_symbol symbols[] = {TUTTI_CUDA_FUNCTIONS(SYMBOL)};
    int version;
    TUTTI_TRY(start_driver(error));
    TUTTI_TRY_CUDA(error, cuDriverGetVersion, &version);
    if (version < TUTTI_DRIVER_VERSION) {
        return TUTTI_FAIL(error, TUTTI_ERROR_USAGE,
                          "it " TUTTI_TOO_OLD
                          ": it is for CUDA %d.%d, and this build of Tutti needs " TUTTI_DRIVER_NAME
                          "%s",
                          version / 1000, version % 1000 / 10,
                          version >= 12040 ? "; or build Tutti with CUDA 12" : "");
    }
    return tutti_library_load("libcuda.so.1", symbols, TUTTI_COUNT(symbols), error);
}

static void load(void)
{
    failure.status = load_driver(&failure);
}

tutti_status tutti_cuda_load(bool *wanted, struct tutti_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int64_t backend;
    *wanted = false;
    TUTTI_TRY(tutti_setting_number(TUTTI_SET_BACKEND, &backend, error));
    if (backend == TUTTI_BACKEND_HOST) {
        return TUTTI_OK;
    }
    pthread_once(&once, load);
    if (absent && backend == TUTTI_BACKEND_AUTO) {
        return TUTTI_OK;
    }
    if (failure.status != TUTTI_OK) {
        return TUTTI_FAIL(error, TUTTI_ERROR_CUDA, "the CUDA driver cannot be used: %.300s",
                          failure.text);
    }
    *wanted = true;
    return TUTTI_OK;
}

tutti_status tutti_cuda_copy(CUstream stream, void *to, const void *from, size_t bytes,
                             struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
    return TUTTI_CUDA(error, cuStreamSynchronize, stream);
}

tutti_status tutti_cuda_fill(CUstream stream, void *memory, unsigned char value, size_t bytes,
                             struct tutti_error *error)
{
    TUTTI_TRY_CUDA(error, cuMemsetD8Async, (CUdeviceptr)memory, value, bytes, stream);
    return TUTTI_CUDA(error, cuStreamSynchronize, stream);
}
