/*
 * What a job does with good and bad settings. base/settings_test.c has the parsing of single
 * values.
 */

#include "tests/settings/nccl_configs.h"
#include "tests/support/command.h"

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
        job_run((struct job){.ranks = 2,
                             .body = two_communicators_body,
                             .settings = {settings[index], "TUTTI_HEAP_BYTES=2M"},
                             .threads = true,
                             .warning = strchr(settings[index], '=') + 1});
        assert_int_equal(job_log_count("Tutti WARN"), 1);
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
        job_run((struct job){.ranks = 1,
                             .body = refused_body,
                             .settings = {settings[index]},
                             .bare = true,
                             .warning = strchr(settings[index], '=') + 1});
    }
    tutti_append(broken, sizeof broken, "%s", scratch_file("broken.xml", "<system><cpu"));
    job_run((struct job){.ranks = 1,
                         .body = refused_body,
                         .settings = {broken},
                         .bare = true,
                         .warning = "broken.xml"});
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
    assert_int_equal(job_log_count("maxCTAs of a call is 0"), 1);
    assert_int_equal(job_log_count("algSelection is \"Rong\""), 1);
    assert_int_equal(job_log_count("Tutti WARN"), 3);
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
    job_run((struct job){.ranks = 2, .body = level_body, .bare = true});
}

TEST_MAIN(cmocka_unit_test(what_nccl_tolerates_starts_the_job_with_one_warning),
          cmocka_unit_test(tutti_values_and_broken_topology_files_are_refused),
          cmocka_unit_test(config_fields_that_nccl_tolerates_get_one_warning_each),
          cmocka_unit_test(the_p2p_level_limits_peer_access))
