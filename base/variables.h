/*
 * Variables from the environment and from NCCL's configuration files, which are read once. Any
 * thread may call. A variable's strings belong to the environment or to the library.
 */
#pragma once

/* In order of precedence. */
enum tutti_variable_source {
    TUTTI_FROM_ENVIRONMENT,
    TUTTI_FROM_USER_FILE, /* NCCL_CONF_FILE, or else ~/.nccl.conf */
    TUTTI_FROM_SYSTEM_FILE,
};

struct tutti_variable {
    const char *name;
    const char *text; /* NULL if it is unset */
    enum tutti_variable_source source;
    const char *place; /* " (FILE:LINE)" for a message, or "" if it is not from a file */
};

/* For an NCCL_ or TUTTI_ name. The first definition counts, even an empty one. */
struct tutti_variable tutti_variable_find(const char *name);

/* Calls `visit` once for each NCCL_ and TUTTI_ variable that is set. */
void tutti_variables_visit(void (*visit)(struct tutti_variable variable, void *context),
                           void *context);

/* What could not be read of a source's file, or NULL. The log's own settings come from these files,
 * so reading them cannot log. */
const char *tutti_variables_failure(enum tutti_variable_source source);
