/* The choice of a port's GID, from tables such as real machines have. */
#include "multinode/rdma/nic.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "tests/support/job.h"

/* A table of GIDs, with holes where there is no address. */
static const struct gid {
    const char *address;
    enum ibv_gid_type type;
} *gids;

static int query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
                     struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    assert_true(context != NULL && flags == 0 && size == sizeof *entry);
    *entry =
        (struct ibv_gid_entry){.gid_index = index, .port_num = port, .gid_type = gids[index].type};
    return gids[index].address != NULL &&
                   inet_pton(AF_INET6, gids[index].address, entry->gid.raw) == 1
               ? 0
               : ENODATA;
}

/* Returns -1 if there is none. */
static int gid_chosen_from(const struct gid table[static 32])
{
    struct ibv_device device = {.name = "mock"};
    struct ibv_context context = {.device = &device};
    struct tutti_nic_port port = {
        .context = &context,
        .attributes = {.gid_tbl_len = 32, .link_layer = IBV_LINK_LAYER_ETHERNET}};
    struct tutti_error error;
    gids = table;
    tutti_verbs._ibv_query_gid_ex = query_gid;
    return tutti_nic_choose_gid(&port, &error) == TUTTI_OK ? (int)port.gid.gid_index : -1;
}

TEST(a_routable_roce_v2_gid_is_chosen)
{
    const enum ibv_gid_type v1 = IBV_GID_TYPE_ROCE_V1;
    const enum ibv_gid_type v2 = IBV_GID_TYPE_ROCE_V2;
    const struct gid sparse[32] = {{"fe80::1", v1},
                                   {"fe80::1", v2},
                                   [4] = {"::ffff:169.254.0.1", v2},
                                   [7] = {"fd00::1", v2},
                                   [20] = {"::ffff:10.0.0.1", v1},
                                   [31] = {"::ffff:10.0.0.1", v2}};
    const struct gid pod[32] = {
        [12] = {"fe80::1", v1}, {"fe80::1", v2}, {"::ffff:10.0.0.1", v1}, {"::ffff:10.0.0.1", v2}};
    const struct gid ipv6[32] = {
        {"fe80::1", v1}, {"fe80::1", v2}, {"fd00::1", v1}, {"fd00::1", v2}};
    const struct gid empty[32] = {{"::", v2}};
    assert_int_equal(gid_chosen_from(sparse), 31);
    assert_int_equal(gid_chosen_from(pod), 15);
    assert_int_equal(gid_chosen_from(ipv6), 3);
    assert_int_equal(gid_chosen_from(empty), -1);
    setenv("NCCL_IB_GID_INDEX", "7", 1);
    assert_int_equal(gid_chosen_from(sparse), 7);
    assert_int_equal(gid_chosen_from(pod), -1);
    unsetenv("NCCL_IB_GID_INDEX");
}

TEST_MAIN(cmocka_unit_test(a_routable_roce_v2_gid_is_chosen))
