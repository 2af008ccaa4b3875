/* The fabrics that a sysfs, or the settings, show. */
#include "multinode/rdma/other_fabrics.h"

#include <stdlib.h>

#include "tests/support/command.h"

static const char *fabric_with(const char *folders)
{
    assert_int_equal(command_run("cd $TEST_TMPDIR && rm -rf bus class && mkdir -p %s", folders), 0);
    return tutti_other_fabric(getenv("TEST_TMPDIR"));
}

TEST(a_device_counts_and_a_driver_alone_does_not)
{
    assert_null(fabric_with("bus/pci/drivers/efa/module class/cxi class/infiniband/mlx5_0"));
    assert_string_equal(fabric_with("bus/pci/drivers/efa/0000:4f:00.0"), "AWS's EFA");
    assert_string_equal(fabric_with("class/cxi/cxi0"), "HPE's Slingshot");
    setenv("NCCL_NET", "Socket", 1);
    assert_null(fabric_with("class/cxi/cxi0"));
    unsetenv("NCCL_NET");
}

TEST(a_plugin_counts_unless_it_is_none)
{
    setenv("NCCL_NET_PLUGIN", "None", 1);
    assert_null(fabric_with("class"));
    setenv("NCCL_NET_PLUGIN", "ofi", 1);
    assert_string_equal(fabric_with("class"), "the plugin in NCCL_NET_PLUGIN");
    setenv("NCCL_GPUDIRECTTCPX_SOCKET_IFNAME", "eth1,eth2", 1);
    assert_string_equal(fabric_with("class"), "Google's GPUDirect-TCPX");
    setenv("NCCL_FASTRAK_IFNAME", "eth1,eth2", 1);
    assert_string_equal(fabric_with("class"), "Google's GPUDirect-TCPXO");
}

TEST_MAIN(cmocka_unit_test(a_device_counts_and_a_driver_alone_does_not),
          cmocka_unit_test(a_plugin_counts_unless_it_is_none))
