/*
 * A failure and its cause. A function that can fail takes a struct tutti_error from its caller,
 * fills it in, and returns its status. It is a plain value, so any thread may call these.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "tutti.h"

#define TUTTI_MUST_CHECK __attribute__((warn_unused_result))
#define TUTTI_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define TUTTI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct tutti_error {
    tutti_status status;
    char text[444];
};

TUTTI_PRINTF(3)
void tutti_error_set(struct tutti_error *error, tutti_status status, const char *format, ...);

/* Adds errno's meaning to the text and, where a limit was hit, the limit's name and value. */
TUTTI_PRINTF(2) void tutti_error_set_errno(struct tutti_error *error, const char *format, ...);

/* For memory that `whom` would not pin: errno's meaning, what was needed, and the limit. */
void tutti_error_set_memlock(struct tutti_error *error, const char *whom, size_t bytes);

/* Puts "CONTEXT: " before the text, and returns the status. */
TUTTI_PRINTF(2)
tutti_status tutti_error_explain(struct tutti_error *error, const char *format, ...);

/* Adds to a text, as much as fits. */
TUTTI_PRINTF(3) void tutti_append(char *text, size_t capacity, const char *format, ...);

/* The bytes of an error to send to a peer: up to the end of its text. */
static inline size_t tutti_error_bytes(const struct tutti_error *error)
{
    return offsetof(struct tutti_error, text) + strlen(error->text);
}

/* Decodes an error that a peer has sent. A usage error or a timeout keeps its status, and any other
 * becomes TUTTI_ERROR_REMOTE. */
void tutti_error_parse(struct tutti_error *error, const void *bytes, size_t count);

/* These are macros so that the compiler and the analyser see which status comes back. */
#define TUTTI_FAIL(error, status, ...) (tutti_error_set(error, status, __VA_ARGS__), (status))
#define TUTTI_FAIL_ERRNO(error, ...) (tutti_error_set_errno(error, __VA_ARGS__), TUTTI_ERROR_SYSTEM)
#define TUTTI_FAIL_MEMORY(error) TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM, "out of host memory")

#define TUTTI_TRY(call)               \
    do {                              \
        tutti_status tried_ = (call); \
        if (tried_ != TUTTI_OK) {     \
            return tried_;            \
        }                             \
    } while (0)
