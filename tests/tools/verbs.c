/*
 * A libibverbs.so.1 with ports but no traffic. Each letter of TEST_NICS is a device with one port:
 *   i  InfiniBand                        r  RoCE, with a routable v2 GID at index 3
 *   l  RoCE, with link-local GIDs only   n  RoCE, with no GID
 *   d  a port that is down               p  a device that the user may not open
 *   w  iWARP                             h  a device whose opening hangs
 */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#undef ibv_query_port

enum {
    DEVICE_LIMIT = 8
};

static const char *kinds;
static struct ibv_device devices[DEVICE_LIMIT];

static char kind_of(const struct ibv_device *device)
{
    return kinds[device - devices];
}

int ibv_fork_init(void)
{
    return 0;
}

struct ibv_device **ibv_get_device_list(int *num_devices __attribute__((unused)))
{
    static struct ibv_device *list[DEVICE_LIMIT + 1];
    kinds = getenv("TEST_NICS");
    for (int index = 0; kinds != NULL && index < DEVICE_LIMIT && kinds[index] != '\0'; index++) {
        list[index] = &devices[index];
        list[index]->transport_type = kinds[index] == 'w' ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
        snprintf(list[index]->name, sizeof list[index]->name, "nic%d", index);
    }
    return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    static struct ibv_context contexts[DEVICE_LIMIT];
    while (kind_of(device) == 'h') {
        pause();
    }
    contexts[device - devices].device = device;
    errno = EACCES;
    return kind_of(device) != 'p' ? &contexts[device - devices] : NULL;
}

int ibv_close_device(struct ibv_context *context)
{
    return context != NULL ? 0 : EINVAL;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    (void)context;
    device_attr->phys_port_cnt = 1;
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    struct ibv_port_attr *port = (struct ibv_port_attr *)port_attr;
    char kind = kind_of(context->device);
    port->state = kind == 'd' ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    port->link_layer = kind == 'i' ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    port->gid_tbl_len = 8;
    return port_num == 1 ? 0 : EINVAL;
}

/* As in Linux, each address comes as v1 and then as v2, the link-local one first. */
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    char kind = kind_of(context->device);
    uint32_t count = kind == 'r' ? 4 : kind == 'l' ? 2 : kind == 'i';
    uint32_t roce = gid_index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    if (flags != 0 || entry_size != sizeof *entry) {
        return EINVAL;
    }
    *entry = (struct ibv_gid_entry){.gid_index = gid_index,
                                    .port_num = port_num,
                                    .gid_type = kind == 'i' ? IBV_GID_TYPE_IB : roce};
    inet_pton(AF_INET6, gid_index < 2 ? "fe80::1" : "::ffff:10.0.0.1", entry->gid.raw);
    return gid_index < count ? 0 : ENODATA;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    static struct ibv_pd domain;
    domain.context = context;
    return &domain;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    static struct ibv_mr region;
    struct rlimit limit = {0};
    (void)iova;
    (void)access;
    region = (struct ibv_mr){.pd = pd, .addr = addr, .length = length};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    errno = ENOMEM;
    return length <= limit.rlim_cur ? &region : NULL;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return mr != NULL ? 0 : EINVAL;
}

/* The loader insists on these, but no check may call them. */
#define FORBIDDEN(function)                             \
    void forbidden_##function(void) __asm__(#function); \
    void forbidden_##function(void)                     \
    {                                                   \
        abort();                                        \
    }

FORBIDDEN(ibv_ack_async_event)
FORBIDDEN(ibv_ack_cq_events)
FORBIDDEN(ibv_create_comp_channel)
FORBIDDEN(ibv_create_cq)
FORBIDDEN(ibv_create_qp)
FORBIDDEN(ibv_dealloc_pd)
FORBIDDEN(ibv_destroy_comp_channel)
FORBIDDEN(ibv_destroy_cq)
FORBIDDEN(ibv_destroy_qp)
FORBIDDEN(ibv_event_type_str)
FORBIDDEN(ibv_free_device_list)
FORBIDDEN(ibv_get_async_event)
FORBIDDEN(ibv_get_cq_event)
FORBIDDEN(ibv_modify_qp)
FORBIDDEN(ibv_query_pkey)
FORBIDDEN(ibv_reg_dmabuf_mr)
FORBIDDEN(ibv_wc_status_str)
