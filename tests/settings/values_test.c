/* NCCL_ values are read as NCCL reads them, and TUTTI_ values strictly. */
#include "base/settings.h"
#include "tests/settings/nccl_configs.h"
#include "tests/support/command.h"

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

static void two_communicators_body(struct rank *rank)
{
    tutti_comm *second = rank_create_comm(rank, NULL);
    check_sum(rank, second, 10);
    CHECK_OK(tutti_comm_destroy(second));
}

TEST(what_nccl_tolerates_starts_the_job_with_one_warning)
{
    static const char *const settings[] = {
        "NCCL_DEBUG=WARNING",      "NCCL_DEBUG=OFF",           "NCCL_DEBUG=ATTN",
        "NCCL_SOCKET_FAMILY=ipv4", "NCCL_MAX_CTAS=0",          "NCCL_TOPO_FILE=absent.xml",
        "NCCL_TOPO_FILE=.",        "NCCL_TOPO_FILE=/dev/null", "NCCL_CONF_FILE=absent"};
    for (size_t index = 0; index < TUTTI_COUNT(settings); index++) {
        job_run((struct job){2, two_communicators_body,
                             .settings = {settings[index], "TUTTI_HEAP_BYTES=2M"}, .threads = true,
                             .warning = strchr(settings[index], '=') + 1});
        assert_int_equal(log_count("Tutti WARN"), 1);
    }
}

static void refused_body(struct rank *rank)
{
    tutti_id id = rank_share_id(rank);
    CHECK(tutti_comm_create(&rank->comm, &id, 0, 1, NULL) != TUTTI_OK);
}

TEST(tutti_values_and_broken_topology_files_are_refused)
{
    static const char *const settings[] = {"TUTTI_DEBUG=WARNING", "TUTTI_MAX_BLOCKS=0",
                                           "TUTTI_IB_TC=106,", "TUTTI_P2P_DISABLE=2",
                                           "TUTTI_TOPO_FILE=absent.xml"};
    char broken[PATH_MAX + 32] = "NCCL_TOPO_FILE=";
    for (size_t index = 0; index < TUTTI_COUNT(settings); index++) {
        job_run((struct job){1, refused_body, .settings = {settings[index]}, .bare = true,
                             .warning = strchr(settings[index], '=') + 1});
    }
    tutti_append(broken, sizeof broken, "%s", scratch_file("broken.xml", "<system><cpu"));
    job_run(
        (struct job){1, refused_body, .settings = {broken}, .bare = true, .warning = "broken.xml"});
}

static void lax_configs_body(struct rank *rank)
{
    struct comm_config config = default_comm_config();
    struct call_config calls[] = {default_call_config(), default_call_config(),
                                  default_call_config()};
    config.netName = "Plugin";
    calls[0].maxCTAs = 0;
    calls[1].minCTAs = 4;
    calls[1].maxCTAs = 2;
    calls[2].algSelection = "Rong";
    calls[2].forceAlgSelection = 0;
    rank->comm = create_with_config(rank, &config);
    int32_t *buffer = ramp_allocate(rank, 8, 0, 1);
    for (size_t index = 0; index < 2 * TUTTI_COUNT(calls); index++) {
        CHECK_OK(ncclAllReduceConfig(buffer, buffer, 8, TUTTI_INT32, TUTTI_SUM, rank->comm,
                                     rank->stream, &calls[index / 2]));
    }
    CHECK(ramp_matches(rank, buffer, 8, 0, 64));
    buffer_free(rank, buffer);
}

TEST(config_fields_that_nccl_tolerates_get_one_warning_each)
{
    job_run((struct job){.ranks = 2,
                         .body = lax_configs_body,
                         .bare = true,
                         .threads = true,
                         .warning = "netName",
                         .may_warn = {"maxCTAs of a call is 0", "algSelection is \"Rong\""}});
    assert_int_equal(log_count("maxCTAs of a call is 0"), 1);
    assert_int_equal(log_count("algSelection is \"Rong\""), 1);
    assert_int_equal(log_count("Tutti WARN"), 3);
}

/* Only one rank has the setting. */
static void level_body(struct rank *rank)
{
    const char *const levels[] = {"NVL", "LOC"};
    for (int index = 0; index < 2; index++) {
        setenv("NCCL_P2P_LEVEL", rank->number == 1 ? levels[index] : "", 1);
        tutti_comm *comm = rank_create_comm(rank, NULL);
        CHECK(comm_property(comm, TUTTI_HOST_HEAP) == index);
        check_sum(rank, comm, 10);
        CHECK_OK(tutti_comm_destroy(comm));
    }
}

TEST(the_p2p_level_limits_peer_access)
{
    job_run((struct job){2, level_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(each_nccl_value_means_what_it_does_to_nccl),
          cmocka_unit_test(lists_take_nccls_further_fields_and_blanks),
          cmocka_unit_test(what_nccl_tolerates_starts_the_job_with_one_warning),
          cmocka_unit_test(tutti_values_and_broken_topology_files_are_refused),
          cmocka_unit_test(config_fields_that_nccl_tolerates_get_one_warning_each),
          cmocka_unit_test(the_p2p_level_limits_peer_access))
