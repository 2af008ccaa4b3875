/* Loads a library with NCCL's ABI, and issues the benchmark's calls to it. */
#include "tools/bench/library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "tools/common/support.h"

struct library library_open(const char *path, int rank, int ranks)
{
    struct library library = {.path = path, .rank = rank, .ranks = ranks};
    /* Both libraries have the same SONAME, so only a full path tells the loader which is meant. */
    char *full = realpath(path, NULL);
    if (full == NULL) {
        die(EXIT_FAILURE, "cannot find %s: %m", path);
    }
    library.handle = dlopen(full, RTLD_NOW | RTLD_LOCAL);
    free(full);
    if (library.handle == NULL) {
        die(EXIT_FAILURE, "%s", dlerror());
    }
#define LOAD(function, parameters) *(void **)&library.function = dlsym(library.handle, #function);
    LIBRARY_FUNCTIONS(LOAD)
    LOAD(ncclGetLastError, )
    return library;
}

void library_require(const struct library *library, const char *function, int result)
{
    if (result < 0) {
        die(EXIT_FAILURE, "%s has no %s", library->path, function);
    }
    if (result > 0) {
        die(EXIT_FAILURE, "rank %d: %s of %s returned %d: %s", library->rank, function,
            library->path, result,
            library->ncclGetLastError != NULL ? library->ncclGetLastError(NULL) : "");
    }
}

void library_make_windows(struct library *library, size_t bytes)
{
    const int symmetric = 1;
    char **buffers[] = {&library->input, &library->output};
    void *window;
    library->owns_buffers = true;
    for (size_t index = 0; index < TUTTI_COUNT(buffers); index++) {
        LIBRARY_CALL(library, ncclMemAlloc, (void **)buffers[index], bytes);
        LIBRARY_CALL(library, ncclCommWindowRegister, library->comm, *buffers[index], bytes,
                     &window, symmetric);
    }
}

void library_free_windows(const struct library *library)
{
    if (library->owns_buffers) {
        LIBRARY_CALL(library, ncclMemFree, library->input);
        LIBRARY_CALL(library, ncclMemFree, library->output);
    }
}

tutti_type library_type(enum element element)
{
    static const tutti_type types[ELEMENTS] = {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16,
                                               TUTTI_INT32};
    return types[element];
}

void library_issue(const struct library *library, const struct bench_case *call, size_t offset,
                   void *stream)
{
    const char *input = library->input + offset + call->shift * element_bytes(call->element);
    char *output = library->output + offset;
    size_t count = call->count;
    int type = (int)library_type(call->element);
    void *comm = library->comm;
    switch (call->collective) {
    case ALL_REDUCE:
        LIBRARY_CALL(library, ncclAllReduce, input, output, count, type, TUTTI_SUM, comm, stream);
        break;
    case REDUCE_SCATTER:
        LIBRARY_CALL(library, ncclReduceScatter, input, output, count, type, TUTTI_SUM, comm,
                     stream);
        break;
    case REDUCE:
        LIBRARY_CALL(library, ncclReduce, input, output, count, type, TUTTI_SUM, 0, comm, stream);
        break;
    case ALL_GATHER:
        LIBRARY_CALL(library, ncclAllGather, input, output, count, type, comm, stream);
        break;
    case ALL_TO_ALL:
        LIBRARY_CALL(library, ncclAlltoAll, input, output, count, type, comm, stream);
        break;
    case BROADCAST:
        LIBRARY_CALL(library, ncclBroadcast, input, output, count, type, 0, comm, stream);
        break;
    case GATHER:
        LIBRARY_CALL(library, ncclGather, input, output, count, type, 0, comm, stream);
        break;
    case SCATTER:
        LIBRARY_CALL(library, ncclScatter, input, output, count, type, 0, comm, stream);
        break;
    default:
        LIBRARY_CALL(library, ncclGroupStart, );
        LIBRARY_CALL(library, ncclSend, input, count, type, (library->rank + 1) % library->ranks,
                     comm, stream);
        LIBRARY_CALL(library, ncclRecv, output, count, type,
                     (library->rank + library->ranks - 1) % library->ranks, comm, stream);
        LIBRARY_CALL(library, ncclGroupEnd, );
    }
}
