/* Parsing and agreeing on settings. NCCL_ values are read as NCCL reads them, and TUTTI_ values
 * strictly. */
#include "base/settings.h"

#include <stdlib.h>

#include "base/environment.h"
#include "tests/support/job.h"

static const struct example {
    enum tutti_setting setting;
    const char *text;
    int64_t value;
    bool warns;
} examples[] = {
    {TUTTI_SET_RDMA_CLASS, "0x88", 136, false},
    {TUTTI_SET_RDMA_CLASS, "010", 8, false},
    {TUTTI_SET_RDMA_CLASS, " +106 \r", 106, false},
    {TUTTI_SET_RDMA_CLASS, "106,", 106, true},
    {TUTTI_SET_RDMA_GID, "AUTO", TUTTI_UNSET, false},
    {TUTTI_SET_RDMA_GID, "-2", TUTTI_UNSET, true},
    {TUTTI_SET_MAX_BLOCKS, "0", TUTTI_UNSET, true},
    {TUTTI_SET_MAX_BLOCKS, "many", TUTTI_UNSET, true},
    {TUTTI_SET_MAX_BLOCKS, "8.0", 8, true},
    {TUTTI_SET_MAX_BLOCKS, " ", TUTTI_UNSET, false},
    {TUTTI_SET_MULTICAST, "false", 0, true},
    {TUTTI_SET_MULTICAST, "3", 1, true},
    {TUTTI_SET_MULTICAST, "99999999999999999999", 2, true},
    {TUTTI_SET_P2P_DISABLE, "0x1", 1, false},
    {TUTTI_SET_P2P_DISABLE, "2", 0, true},
    {TUTTI_SET_RDMA_DISABLE, "2", 1, true},
    {TUTTI_SET_RDMA_DISABLE, "true", 0, true},
    {TUTTI_SET_BLOCKING, "-1", TUTTI_UNSET, true},
    {TUTTI_SET_GRAPH_MIXING, "2", 1, true},
    {TUTTI_SET_DEBUG, "Info", TUTTI_DEBUG_INFO, false},
    {TUTTI_SET_DEBUG, "OFF", TUTTI_DEBUG_DEFAULT, true},
    {TUTTI_SET_SOCKET_FAMILY, "ipv6", TUTTI_FAMILY_ANY, true},
    {TUTTI_SET_NETWORK, "Socket", TUTTI_NETWORK_TCP, false},
    {TUTTI_SET_NETWORK, "AWS Libfabric", TUTTI_NETWORK_AUTO, true},
    {TUTTI_SET_P2P_LEVEL, "NVL", TUTTI_P2P_NVLINK, false},
    {TUTTI_SET_P2P_LEVEL, "PXB", TUTTI_P2P_PCIE_SWITCHES, false},
    {TUTTI_SET_P2P_LEVEL, "0", TUTTI_P2P_NEVER, false},
    {TUTTI_SET_P2P_LEVEL, "3", TUTTI_P2P_ONE_CPU, false},
    {TUTTI_SET_P2P_LEVEL, "5", TUTTI_P2P_ALWAYS, false},
    {TUTTI_SET_P2P_LEVEL, "far", TUTTI_P2P_ALWAYS, true},
    {TUTTI_SET_RDMA_SUBNET, "10.0.0.0/33", 0, true},
    {TUTTI_SET_RDMA_SUBNET, "10.0.0.0", 0, true},
    {TUTTI_SET_NCCL_ALGORITHMS, "Ring", TUTTI_IN_EVERY_REDUCTION, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "CollnetDirect,CollnetChain,PAT,NVLSTree", TUTTI_IN_EVERY_REDUCTION,
     false},
    {TUTTI_SET_NCCL_ALGORITHMS, "^tree,nvls", TUTTI_IN_EVERY_REDUCTION, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "^NVLSTree", 0, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "Ring,NVLS", 0, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "allreduce:tree", TUTTI_IN_ALL_REDUCE, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "broadcast:ring;allgather:ring;", 0, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "ring;AllReduce:^Tree", TUTTI_IN_REDUCE | TUTTI_IN_REDUCE_SCATTER,
     false},
    {TUTTI_SET_NCCL_ALGORITHMS, "reduce:ring;reducescatter:nvls;reducescatter:pat",
     TUTTI_IN_REDUCE | TUTTI_IN_REDUCE_SCATTER, false},
    {TUTTI_SET_NCCL_ALGORITHMS, "allreduce:nvls;nvls", TUTTI_IN_EVERY_REDUCTION, true},
    {TUTTI_SET_NCCL_ALGORITHMS, "Ring,^NVLS", TUTTI_IN_EVERY_REDUCTION, true},
    {TUTTI_SET_NCCL_ALGORITHMS, "all_reduce:tree", TUTTI_IN_EVERY_REDUCTION, true},
    {TUTTI_SET_NCCL_PROTOCOLS, "^LL128", 0, false},
    {TUTTI_SET_NCCL_PROTOCOLS, "LL,Simple;allreduce:LL", TUTTI_IN_ALL_REDUCE, false},
    {TUTTI_SET_NCCL_KERNEL, "AllReduce_RSxLD_AGxST", TUTTI_IN_ALL_REDUCE, false},
    {TUTTI_SET_NCCL_KERNEL, "ReduceScatter_LDMC", 0, false},
};

TEST(each_nccl_value_means_what_it_does_to_nccl)
{
    for (const struct example *example = examples; example < examples + TUTTI_COUNT(examples);
         example++) {
        const struct tutti_setting_entry *entry = &tutti_setting_table[example->setting];
        const char *name = entry->alias != NULL ? entry->alias : entry->name;
        struct tutti_error error;
        int64_t value = 0;
        setenv(name, example->text, 1);
        assert_int_equal(tutti_setting_number(example->setting, &value, &error), TUTTI_OK);
        bool warns = tutti_setting_is_tolerated(example->setting, &error);
        unsetenv(name);
        if (value != example->value || warns != example->warns) {
            fail_msg("%s=%s gave %d, %s a warning", name, example->text, (int)value,
                     warns ? "with" : "without");
        }
    }
}

TEST(lists_take_nccls_further_fields_and_blanks)
{
    assert_true(tutti_list_chooses("=mlx5_0::0:0,mlx5_1::0:1", "mlx5_1", 2));
    assert_true(tutti_list_chooses("=mlx5_0:1:0:0", "mlx5_0", 1));
    assert_false(tutti_list_chooses("=mlx5_0:1:0:0", "mlx5_0", 2));
    assert_true(tutti_list_chooses("=eth0 , eth1", "eth1", 0));
    setenv("NCCL_IB_HCA", "=", 1);
    assert_null(tutti_setting_text(TUTTI_SET_RDMA_DEVICES));
    unsetenv("NCCL_IB_HCA");
}

TEST(lists_choose_as_nccls_do)
{
    assert_true(tutti_list_chooses("ib,eth", "eth10", 0));
    assert_false(tutti_list_chooses("=ib,eth1", "eth10", 0));
    assert_false(tutti_list_chooses("^docker,eth", "eth10", 0));
    assert_true(tutti_list_chooses("^=eth1", "eth10", 0));
    assert_true(tutti_list_chooses("=eth0:1", "eth0:1", 0));
    assert_true(tutti_list_chooses("=mlx5_0:1,mlx5_1:2", "mlx5_1", 2));
    assert_false(tutti_list_chooses("=mlx5_0:1,mlx5_1:2", "mlx5_1", 1));
    assert_false(tutti_list_chooses(",", "eth0", 0));
}

TEST(sizes_take_binary_units_and_do_not_overflow)
{
    const char *const invalid[] = {"", "M", "-1", "1.5M", "4T", "9007199254740992K"};
    int64_t bytes;
    assert_true(tutti_parse_bytes("4096", &bytes) && bytes == 4096);
    assert_true(tutti_parse_bytes("64K", &bytes) && bytes == 65536);
    assert_true(tutti_parse_bytes("2 MiB", &bytes) && bytes == 2097152);
    assert_true(tutti_parse_bytes("3g", &bytes) && bytes == 3221225472);
    for (size_t index = 0; index < TUTTI_COUNT(invalid); index++) {
        assert_false(tutti_parse_bytes(invalid[index], &bytes));
    }
}

TEST(a_tutti_name_overrides_nccls_and_must_be_valid)
{
    struct tutti_error error;
    int64_t value;
    setenv("NCCL_IB_SL", "3", 1);
    setenv("TUTTI_IB_SL", "15", 1);
    assert_int_equal(tutti_setting_value(TUTTI_SET_RDMA_LEVEL), 15);
    setenv("TUTTI_IB_SL", "16", 1);
    assert_int_equal(tutti_setting_number(TUTTI_SET_RDMA_LEVEL, &value, &error),
                     TUTTI_ERROR_ARGUMENT);
    assert_string_equal(error.text, "TUTTI_IB_SL is \"16\", expected an integer from -1 to 15");
    assert_int_equal(value, TUTTI_UNSET);
    setenv("TUTTI_IB_SL", "", 1);
    assert_int_equal(tutti_setting_value(TUTTI_SET_RDMA_LEVEL), 3);
    unsetenv("TUTTI_IB_SL");
    unsetenv("NCCL_IB_SL");
}

/* The result must not depend on which of two ranks computes it. */
static int64_t agreed(enum tutti_setting setting, int64_t first, int64_t second)
{
    struct tutti_settings ranks[2] = {0};
    ranks[0].of[setting] = first;
    ranks[1].of[setting] = second;
    const struct tutti_settings original = ranks[0];
    tutti_settings_agree(&ranks[0], &ranks[1]);
    tutti_settings_agree(&ranks[1], &original);
    assert_int_equal(ranks[0].of[setting], ranks[1].of[setting]);
    return ranks[0].of[setting];
}

TEST(ranks_agree_by_each_settings_rule)
{
    assert_int_equal(agreed(TUTTI_SET_MAX_BLOCKS, 8, 4), 4);
    assert_int_equal(agreed(TUTTI_SET_MAX_BLOCKS, TUTTI_UNSET, 4), 4);
    assert_int_equal(agreed(TUTTI_SET_P2P_DISABLE, 0, 1), 1);
    assert_int_equal(agreed(TUTTI_SET_NCCL_ALGORITHMS, TUTTI_IN_ALL_REDUCE, TUTTI_IN_REDUCE),
                     TUTTI_IN_ALL_REDUCE | TUTTI_IN_REDUCE);
}

TEST(a_misspelt_name_gets_the_nearest_one)
{
    assert_string_equal(tutti_environment_nearest("TUTTI_HEAP_BYTE"), "TUTTI_HEAP_BYTES");
    assert_string_equal(tutti_environment_nearest("TUTTI_init_timout"), "TUTTI_INIT_TIMEOUT");
    assert_true(tutti_environment_knows("NCCL_CONF_FILE"));
    assert_false(tutti_environment_knows("NCCL_BUFFSIZE"));
}

TEST_MAIN(cmocka_unit_test(each_nccl_value_means_what_it_does_to_nccl),
          cmocka_unit_test(lists_take_nccls_further_fields_and_blanks),
          cmocka_unit_test(lists_choose_as_nccls_do),
          cmocka_unit_test(sizes_take_binary_units_and_do_not_overflow),
          cmocka_unit_test(a_tutti_name_overrides_nccls_and_must_be_valid),
          cmocka_unit_test(ranks_agree_by_each_settings_rule),
          cmocka_unit_test(a_misspelt_name_gets_the_nearest_one))
