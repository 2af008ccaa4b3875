/*
 * libibverbs, loaded at run time. Posting and polling are inline in its header, and need no entry
 * here. Any thread may load it, and may use the table of functions afterwards.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/library.h"

#define TUTTI_VERBS_FUNCTIONS(X) \
    X(_ibv_query_gid_ex)         \
    X(ibv_ack_async_event)       \
    X(ibv_ack_cq_events)         \
    X(ibv_alloc_pd)              \
    X(ibv_close_device)          \
    X(ibv_create_comp_channel)   \
    X(ibv_create_cq)             \
    X(ibv_create_qp)             \
    X(ibv_dealloc_pd)            \
    X(ibv_dereg_mr)              \
    X(ibv_destroy_comp_channel)  \
    X(ibv_destroy_cq)            \
    X(ibv_destroy_qp)            \
    X(ibv_event_type_str)        \
    X(ibv_fork_init)             \
    X(ibv_free_device_list)      \
    X(ibv_get_async_event)       \
    X(ibv_get_cq_event)          \
    X(ibv_get_device_list)       \
    X(ibv_modify_qp)             \
    X(ibv_open_device)           \
    X(ibv_query_device)          \
    X(ibv_query_pkey)            \
    X(ibv_query_port)            \
    X(ibv_reg_dmabuf_mr)         \
    X(ibv_reg_mr_iova2)          \
    X(ibv_wc_status_str)

/* The header has a macro of this name, which calls the function by name. */
#undef ibv_query_port

struct tutti_verbs {
    TUTTI_VERBS_FUNCTIONS(TUTTI_FUNCTION_POINTER)
};

extern struct tutti_verbs tutti_verbs;

/* Loads it, once. It must be from rdma-core 34 or later. */
TUTTI_MUST_CHECK tutti_status tutti_verbs_load(struct tutti_error *error);
