/* The settings and config fields that choose a network, and what they make of an RDMA
 * connection. */
#include <arpa/inet.h>

#include "multinode/rdma/queue_pair.h"
#include "tests/settings/nccl_configs.h"

#define MOCK_VERBS "NCCL_IBVERBS_LIB=tests/settings/libverbs.so"
#define IB "NCCL_IB_HCA=ib"
#define ROCE "NCCL_IB_HCA=roce"

struct example {
    const char *settings[3];
    const char *expected; /* in the log */
    const char *peer;     /* its GID, or NULL for the port's own */
};

static void connect_body(struct rank *rank)
{
    const struct example *example = rank->argument;
    struct tutti_nic_list list = {0};
    struct tutti_nic_port port = {0};
    struct tutti_queue_pair pair = {0};
    struct tutti_error error;
    CHECK(tutti_nic_list_find(&list, &error) == TUTTI_OK && list.count == 1);
    CHECK(tutti_nic_open_candidate(&port, list.ports[0], 0, &error) == TUTTI_OK);
    CHECK(tutti_queue_pair_create(&pair, &port, NULL, 1, &error) == TUTTI_OK);
    struct tutti_queue_pair_address peer = pair.address;
    CHECK(example->peer == NULL || inet_pton(AF_INET6, example->peer, peer.gid.raw) == 1);
    CHECK(tutti_queue_pair_connect(&pair, &port, peer, TUTTI_RETRY_AS_SET, &error) == TUTTI_OK);
}

TEST(the_settings_reach_the_queue_pair)
{
    static const struct example examples[] = {
        {{ROCE},
         .expected = "pkey 0;\ngid 3; sl 0, tc 0; lid 9, global 1;\ntimeout 20, retries 7;"},
        {{ROCE, "NCCL_IB_GID_INDEX=0x5", "NCCL_IB_ADDR_RANGE=10.0.0.0/8"}, .expected = "gid 5;"},
        {{ROCE, "NCCL_IB_ADDR_FAMILY=AF_INET6"}, .expected = "gid 5;"},
        {{ROCE, "NCCL_IB_ADDR_FAMILY=AF_INET6", "NCCL_IB_ADDR_RANGE=10.0.0.0/8"},
         .expected = "gid 5;"},
        {{ROCE, "NCCL_IB_ADDR_RANGE=10.0.16.0/20"}, .expected = "gid 7;"},
        {{ROCE, "NCCL_IB_ADDR_RANGE=10.0.17.1/32"}, .expected = "gid 7;"},
        {{ROCE, "NCCL_IB_ADDR_RANGE=10.0.16.0/24"}, .expected = "gid 3;"},
        {{ROCE, "NCCL_IB_ADDR_RANGE=fd00::/64"}, .expected = "gid 5;"},
        {{ROCE, "NCCL_IB_ROCE_VERSION_NUM=1"}, .expected = "gid 2;"},
        {{ROCE, "NCCL_IB_SL=3", "NCCL_IB_TC=0x88"}, .expected = "sl 3, tc 136;"},
        {{ROCE, "NCCL_IB_TIMEOUT=22", "NCCL_IB_RETRY_CNT=5"}, .expected = "timeout 22, retries 5;"},
        {{ROCE, "NCCL_IB_TIMEOUT=33", "NCCL_IB_RETRY_CNT=13"}, .expected = "timeout 0, retries 7;"},
        {{"NCCL_IB_HCA==roce::0:1"}, .expected = "gid 3;"},
        {{IB, "NCCL_IB_PKEY=1"}, .expected = "pkey 1;"},
        {{IB, "NCCL_IB_PKEY=1", "NCCL_IB_PKEY_VALUE=0x22"}, .expected = "pkey 2;"},
        {{IB, "NCCL_IB_ROUTABLE_FLID_GID_INDEX=4"}, .expected = "gid 4;"},
        {{IB}, "gid 1; sl 0, tc 0; lid 9, global 0;", "fec0:0:21:1::2"},
        {{IB}, "lid 33, global 1;", "fec0:0:21:2::2"},
        {{IB}, "lid 9, global 1;", "fec0:0:0:2::2"},
    };
    for (const struct example *example = examples; example < examples + TUTTI_COUNT(examples);
         example++) {
        const char *const *settings = example->settings;
        job_run((struct job){.ranks = 1,
                             .body = connect_body,
                             .argument = example,
                             .settings = {MOCK_VERBS, settings[0], settings[1], settings[2]},
                             .bare = true});
        assert_non_null(strstr(job_log(), example->expected));
    }
}

static void config_body(struct rank *rank)
{
    rank->comm = create_with_config(rank, rank->argument);
    check_sum(rank, rank->comm, 10);
    CHECK(comm_property(rank->comm, TUTTI_TCP_BYTES) > 0);
}

/* The mock refuses the test write, so every job ends up on TCP. With no `expected`, no warning may
 * come. */
static void run_on_two_nodes(struct comm_config config, const char *first, const char *second,
                             const char *expected)
{
    job_run((struct job){
        .nodes = "ab",
        .body = config_body,
        .argument = &config,
        .settings = {MOCK_VERBS, "NCCL_IB_DISABLE=0", "TUTTI_HEAP_BYTES=2M", first, second},
        .bare = true,
        .may_warn = {expected != NULL ? "using TCP" : NULL}});
    assert_true(expected == NULL || strstr(job_log(), expected) != NULL);
}

TEST(the_configs_traffic_class_applies_unless_a_setting_does)
{
    struct comm_config config = default_comm_config();
    run_on_two_nodes(config, ROCE, NULL, "sl 0, tc 0;");
    config.trafficClass = 5;
    run_on_two_nodes(config, ROCE, NULL, "sl 0, tc 5;");
    run_on_two_nodes(config, IB, NULL, "sl 5, tc 0;");
    run_on_two_nodes(config, ROCE, "NCCL_IB_TC=0", "sl 0, tc 0;");
    config.version = 22105;
    run_on_two_nodes(config, ROCE, NULL, "sl 0, tc 0;");
}

TEST(sockets_can_be_asked_for)
{
    struct comm_config config = default_comm_config();
    run_on_two_nodes(config, ROCE, "NCCL_NET=Socket", NULL);
    assert_int_equal(job_log_count("pkey"), 0);
    config.netName = "socket";
    run_on_two_nodes(config, ROCE, NULL, NULL);
    assert_int_equal(job_log_count("pkey"), 0);
    run_on_two_nodes(config, ROCE, "NCCL_NET=IB", "pkey");
}

TEST(only_the_depot_has_relaxed_ordering_and_a_setting_turns_it_off)
{
    run_on_two_nodes(default_comm_config(), IB, NULL, "relaxed ordering for 16777216 bytes;");
    assert_int_equal(job_log_count("relaxed ordering"), 2);
    run_on_two_nodes(default_comm_config(), IB, "NCCL_IB_PCI_RELAXED_ORDERING=0", "pkey");
    assert_int_equal(job_log_count("relaxed ordering"), 0);
}

TEST(a_partition_that_the_port_lacks_is_named)
{
    run_on_two_nodes(default_comm_config(), IB, "NCCL_IB_PKEY=3",
                     "ib:1 has no partition for NCCL_IB_PKEY=3");
    run_on_two_nodes(default_comm_config(), IB, "NCCL_IB_PKEY_VALUE=0x33",
                     "ib:1 has no partition for NCCL_IB_PKEY_VALUE=0x33");
}

TEST_MAIN(cmocka_unit_test(the_settings_reach_the_queue_pair),
          cmocka_unit_test(the_configs_traffic_class_applies_unless_a_setting_does),
          cmocka_unit_test(sockets_can_be_asked_for),
          cmocka_unit_test(only_the_depot_has_relaxed_ordering_and_a_setting_turns_it_off),
          cmocka_unit_test(a_partition_that_the_port_lacks_is_named))
