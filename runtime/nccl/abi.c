#include "runtime/nccl/abi.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    STRUCT_LIMIT = 4096
};

tutti_status nccl_reject(tutti_status status, const char *format, ...)
{
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return tutti_reject(status, cause);
}

tutti_status nccl_read_struct(const char *name, const struct nccl_header *theirs, unsigned magic,
                              void *ours, size_t bytes)
{
    if (theirs == NULL) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT, "%s is NULL, expected a pointer", name);
    }
    if (theirs->magic != magic || theirs->size < sizeof *theirs || theirs->size > STRUCT_LIMIT) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT,
                           "%s has size %zu and magic 0x%x, expected what its INITIALIZER sets",
                           name, theirs->size, theirs->magic);
    }
    memcpy(ours, theirs, theirs->size < bytes ? theirs->size : bytes);
    return TUTTI_OK;
}

/* A call takes only the blocks that it can use, so minCTAs can only raise the default limit. */
tutti_status nccl_read_blocks(int least, int most, int *max_blocks)
{
    const int default_blocks = 32;
    if (least != NCCL_UNSET && least < 1) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT, "config.minCTAs is %d, expected 1 or more", least);
    }
    if (most != NCCL_UNSET && (most < 1 || most < least)) {
        return nccl_reject(TUTTI_ERROR_ARGUMENT, "config.maxCTAs is %d, expected %d or more", most,
                           least != NCCL_UNSET ? least : 1);
    }
    *max_blocks = most != NCCL_UNSET ? most : least > default_blocks ? least : 0;
    return TUTTI_OK;
}
