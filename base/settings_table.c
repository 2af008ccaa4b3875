#include "base/settings.h"

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)

const struct tutti_setting_entry tutti_setting_table[TUTTI_SETTINGS] = {
    [TUTTI_SET_BACKEND] = {"TUTTI_BACKEND", .kind = TUTTI_SETTING_CHOICE,
                           .choices = "auto|gpu|host",
                           .help = "Where buffers live. auto takes the GPU if there is one."},
    [TUTTI_SET_DEBUG] = {"TUTTI_DEBUG", "NCCL_DEBUG", TUTTI_SETTING_CHOICE,
                         .preset = TUTTI_DEBUG_DEFAULT,
                         .choices = "none|error|version|warn|info|abort|trace",
                         .help = "error logs failures and fallbacks. version and warn add the "
                                 "version, and the rest add the paths taken."},
    [TUTTI_SET_DEBUG_FILE] = {"TUTTI_DEBUG_FILE", "NCCL_DEBUG_FILE", TUTTI_SETTING_TEXT,
                              .help = "Append the log to this file in place of standard error. %h "
                                      "is the host's name and %p the process id."},
    [TUTTI_SET_MAX_BLOCKS] = {"TUTTI_MAX_BLOCKS", "NCCL_MAX_CTAS", TUTTI_SETTING_NUMBER,
                              TUTTI_LOWEST, TUTTI_UNSET, 1, INT32_MAX,
                              .help = "The most thread blocks that a call uses; above 64 counts as "
                                      "64, or as 16 through host memory. Unset, it is 32, or fewer "
                                      "for ranks that share a GPU."},
    [TUTTI_SET_HEAP_BYTES] = {"TUTTI_HEAP_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST, 48 * MIB,
                              2 * MIB, 1024 * MIB,
                              .help = "The memory that each rank shares with its peers, for each "
                                      "communicator."},
    [TUTTI_SET_DETERMINISTIC] = {"TUTTI_DETERMINISTIC", NULL, TUTTI_SETTING_SWITCH, TUTTI_HIGHEST,
                                 .help = "Never let an NVSwitch reduce, since it picks its own "
                                         "order."},
    [TUTTI_SET_NCCL_ALGORITHMS] =
        {"NCCL_ALGO", NULL, TUTTI_SETTING_PARSED, TUTTI_UNION, .parse = tutti_parse_algorithms,
         .syntax = "NCCL's algorithms, as in Ring or ^NVLS or Ring;allreduce:Tree,NVLS",
         .help = "An NVSwitch does not sum in a collective for which this excludes NVLS."},
    [TUTTI_SET_NCCL_PROTOCOLS] =
        {"NCCL_PROTO", NULL, TUTTI_SETTING_PARSED, TUTTI_UNION, .parse = tutti_parse_protocols,
         .syntax = "NCCL's protocols, as in LL,LL128 or allreduce:^Simple",
         .help = "An NVSwitch does not sum in a collective for which this excludes Simple."},
    [TUTTI_SET_NCCL_KERNEL] = {"NCCL_SYM_KERNEL", NULL, TUTTI_SETTING_PARSED, TUTTI_UNION,
                               .parse = tutti_parse_symmetric_kernel,
                               .syntax = "one of NCCL's symmetric kernels",
                               .help = "An NVSwitch does not sum in that kernel's collective, "
                                       "unless the name has LDMC in it."},
    [TUTTI_SET_MULTICAST] = {"TUTTI_MULTICAST", "NCCL_NVLS_ENABLE", TUTTI_SETTING_NUMBER,
                             TUTTI_LOWEST, 2, 0, 2, .others_mean_one = true,
                             .help = "0 turns NVSwitch multicast off. 2 uses it from 3 ranks up, "
                                     "and 1 from 2 ranks up."},
    [TUTTI_SET_P2P_DISABLE] = {"TUTTI_P2P_DISABLE", "NCCL_P2P_DISABLE", TUTTI_SETTING_SWITCH,
                               TUTTI_HIGHEST,
                               .help = "Talk through pinned host memory, never through a peer's "
                                       "GPU memory."},
    [TUTTI_SET_P2P_LEVEL] =
        {"NCCL_P2P_LEVEL", NULL, TUTTI_SETTING_PARSED, TUTTI_LOWEST, TUTTI_P2P_ALWAYS,
         .parse = tutti_parse_p2p_level, .syntax = "LOC, NVL, PIX, PXB, PHB, SYS or a number",
         .help = "If any two GPUs are further apart than this, their node talks through pinned "
                 "host memory. PIX counts as PXB. Unset, it is SYS."},
    [TUTTI_SET_PROTOCOL] = {"TUTTI_PROTOCOL", NULL, TUTTI_SETTING_CHOICE, TUTTI_HIGHEST,
                            .choices =
                                "auto|packet|staged|direct|staged-multicast|direct-multicast",
                            .help = "Use this protocol for every call that it can carry."},
    [TUTTI_SET_ONE_HOP_BYTES] = {"TUTTI_ONE_HOP_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST,
                                 TUTTI_UNSET, 0, 1024 * MIB,
                                 .help = "The largest all-reduce, reduce or broadcast that packets "
                                         "carry in one hop."},
    [TUTTI_SET_PACKET_BYTES] = {"TUTTI_PACKET_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST,
                                TUTTI_UNSET, 0, 1024 * MIB,
                                .help = "The largest collective that packets carry."},
    [TUTTI_SET_STEP_BYTES] = {"TUTTI_STEP_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST,
                              TUTTI_UNSET, KIB, 16 * MIB,
                              .help = "What one block puts into the staging rings in one step."},
    [TUTTI_SET_CHUNK_BYTES] = {"TUTTI_CHUNK_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST,
                               TUTTI_UNSET, KIB, 1024 * MIB,
                               .help = "The size that an overlap cuts a rank's rows to. Unset, it "
                                       "is 8M through host memory, and else they stay whole."},
    [TUTTI_SET_INIT_TIMEOUT] = {"TUTTI_INIT_TIMEOUT", NULL, TUTTI_SETTING_NUMBER, .preset = 3600,
                                .least = 1, .most = INT32_MAX,
                                .help = "Seconds to wait for a peer in a step of init, split or "
                                        "registration. Late peers are named after 60."},
    [TUTTI_SET_REPORT_AFTER] = {"TUTTI_REPORT_AFTER", NULL, TUTTI_SETTING_NUMBER, .preset = 60,
                                .least = 1, .most = INT32_MAX,
                                .help =
                                    "Seconds of waiting in one call after which a rank logs who "
                                    "is missing."},
    [TUTTI_SET_TIMEOUT] = {"TUTTI_TIMEOUT", NULL, TUTTI_SETTING_NUMBER, .most = INT32_MAX,
                           .help = "Seconds of waiting in one call after which it fails. With 0 "
                                   "it waits for as long as its peers live."},
    [TUTTI_SET_SILENCE_TIMEOUT] = {"TUTTI_SILENCE_TIMEOUT", NULL, TUTTI_SETTING_NUMBER,
                                   .preset = 30, .least = 3, .most = 36000,
                                   .help = "Seconds within which a node that does not answer "
                                           "counts as lost."},
    [TUTTI_SET_BLOCKING] = {"TUTTI_COMM_BLOCKING", "NCCL_COMM_BLOCKING", TUTTI_SETTING_SWITCH,
                            .preset = TUTTI_UNSET,
                            .help = "Overrides whether communicators are blocking."},
    [TUTTI_SET_GRAPH_MIXING] = {"TUTTI_GRAPH_MIXING", "NCCL_GRAPH_MIXING_SUPPORT",
                                TUTTI_SETTING_SWITCH, .preset = 1,
                                .help =
                                    "Order a communicator's graphs with each other and with its "
                                    "eager calls. With 0 that is the program's job."},
    [TUTTI_SET_IO_URING] = {"TUTTI_IO_URING", NULL, TUTTI_SETTING_SWITCH, .preset = 1,
                            .help = "0 uses epoll even where io_uring is allowed."},
    [TUTTI_SET_TOPOLOGY_FILE] = {"TUTTI_TOPO_FILE", "NCCL_TOPO_FILE", TUTTI_SETTING_TEXT,
                                 .help = "The machine's layout, in hwloc's or NCCL's XML."},
    [TUTTI_SET_HOST_ID] = {"TUTTI_HOSTID", "NCCL_HOSTID", TUTTI_SETTING_TEXT,
                           .help = "Ranks whose values differ count as being on different nodes."},
    [TUTTI_SET_COMM_ID] = {"TUTTI_COMM_ID", "NCCL_COMM_ID", TUTTI_SETTING_TEXT,
                           .help = "HOST:PORT. Processes with the same value make the same unique "
                                   "id, so they need not pass it on. Rank 0 listens there."},
    [TUTTI_SET_SOCKET_INTERFACES] =
        {"TUTTI_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", TUTTI_SETTING_TEXT, .is_list = true,
         .help = "The interfaces for TCP: a,b for names that start so, =a,b for just those, and ^ "
                 "before either for all others."},
    [TUTTI_SET_SOCKET_FAMILY] =
        {"TUTTI_SOCKET_FAMILY", "NCCL_SOCKET_FAMILY", TUTTI_SETTING_CHOICE,
         .choices = "auto|af_inet|af_inet6",
         .help =
             "auto takes an interface's IPv4 address if it has one, and else its IPv6 address."},
    [TUTTI_SET_COURIERS] = {"TUTTI_COURIERS", NULL, TUTTI_SETTING_NUMBER, TUTTI_LOWEST, TUTTI_UNSET,
                            1, 8,
                            .help =
                                "A rank's bridge threads, each with its own connections. Unset, it "
                                "is 1 on RDMA, and up to 6 on TCP if there are cores for them."},
    [TUTTI_SET_DEPOT_BYTES] =
        {"TUTTI_DEPOT_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST, 16 * MIB, 256 * KIB,
         64 * MIB,
         .help =
             "The pinned memory through which a rank talks to other nodes, for each communicator."},
    [TUTTI_SET_SEGMENT_BYTES] =
        {"TUTTI_SEGMENT_BYTES", NULL, TUTTI_SETTING_BYTES, TUTTI_LOWEST, MIB, KIB, 16 * MIB,
         .help = "The most of one piece that a collective across nodes moves in one step."},
    [TUTTI_SET_ZERO_COPY] =
        {"TUTTI_ZERO_COPY", NULL, TUTTI_SETTING_SWITCH,
         .help =
             "Register the depot with io_uring, and send large TCP payloads from it with no copy."},
    [TUTTI_SET_NETWORK] = {"NCCL_NET", NULL, TUTTI_SETTING_CHOICE, .choices = "auto|ib|socket",
                           .help =
                               "socket uses TCP even where there is InfiniBand or RoCE. ib warns "
                               "if there is neither. Both override a communicator's config."},
    [TUTTI_SET_RDMA_DISABLE] = {"TUTTI_IB_DISABLE", "NCCL_IB_DISABLE", TUTTI_SETTING_SWITCH,
                                TUTTI_HIGHEST, .others_mean_one = true,
                                .help = "Use TCP even where there is InfiniBand or RoCE."},
    [TUTTI_SET_RDMA_LIBRARY] = {"NCCL_IBVERBS_LIB", NULL, TUTTI_SETTING_TEXT,
                                .help = "A library to try before libibverbs.so.1."},
    [TUTTI_SET_RDMA_DEVICES] =
        {"TUTTI_IB_HCA", "NCCL_IB_HCA", TUTTI_SETTING_TEXT, .is_list = true,
         .help =
             "The RDMA devices, in a list like that of the interfaces. NAME:PORT picks a port."},
    [TUTTI_SET_RDMA_GID] =
        {"TUTTI_IB_GID_INDEX", "NCCL_IB_GID_INDEX", TUTTI_SETTING_NUMBER, .preset = TUTTI_UNSET,
         .least = -1, .most = 255,
         .help = "For RoCE. Unset or -1, each port takes a routable RoCE v2 GID, with IPv4 first."},
    [TUTTI_SET_RDMA_SUBNET] = {"NCCL_IB_ADDR_RANGE", NULL, TUTTI_SETTING_PARSED,
                               .parse = tutti_parse_subnet_bits,
                               .syntax = "a subnet, as in 10.1.0.0/16 or fd00::/64",
                               .help =
                                   "For RoCE. A port takes a GID in this subnet if it has one."},
    [TUTTI_SET_RDMA_FAMILY] =
        {"NCCL_IB_ADDR_FAMILY", NULL, TUTTI_SETTING_CHOICE, .choices = "auto|af_inet|af_inet6",
         .help = "For RoCE. A port takes a routable GID of this family if it has one."},
    [TUTTI_SET_RDMA_ROCE_VERSION] = {"NCCL_IB_ROCE_VERSION_NUM", NULL, TUTTI_SETTING_NUMBER,
                                     .preset = 2, .least = 1, .most = 2,
                                     .help =
                                         "For RoCE. The version that a port prefers for its GID."},
    [TUTTI_SET_RDMA_ROUTABLE_GID] = {"NCCL_IB_ROUTABLE_FLID_GID_INDEX", NULL, TUTTI_SETTING_NUMBER,
                                     .preset = 1, .most = 255,
                                     .help = "For InfiniBand. A port takes this GID if it holds a "
                                             "FLID, by which routers join subnets."},
    [TUTTI_SET_RDMA_PKEY_INDEX] = {"NCCL_IB_PKEY", NULL, TUTTI_SETTING_NUMBER, .most = UINT16_MAX,
                                   .help =
                                       "The partition, as an index into the port's table of keys."},
    [TUTTI_SET_RDMA_PKEY] = {"NCCL_IB_PKEY_VALUE", NULL, TUTTI_SETTING_NUMBER,
                             .preset = TUTTI_UNSET, .least = -1, .most = UINT16_MAX,
                             .help = "The partition, as its key. It overrides the index."},
    [TUTTI_SET_RDMA_LEVEL] = {"TUTTI_IB_SL", "NCCL_IB_SL", TUTTI_SETTING_NUMBER,
                              .preset = TUTTI_UNSET, .least = -1, .most = 15,
                              .help = "The service level of RDMA packets. Unset or -1, it is the "
                                      "config's traffic class on InfiniBand, or else 0."},
    [TUTTI_SET_RDMA_CLASS] =
        {"TUTTI_IB_TC", "NCCL_IB_TC", TUTTI_SETTING_NUMBER, .preset = TUTTI_UNSET, .least = -1,
         .most = 255,
         .help = "The traffic class of RDMA packets, by which a RoCE fabric picks its lossless "
                 "queue. Unset or -1, it is the config's on RoCE, or else 0."},
    [TUTTI_SET_RDMA_TIMEOUT] = {"NCCL_IB_TIMEOUT", NULL, TUTTI_SETTING_NUMBER, .preset = 20,
                                .most = INT32_MAX,
                                .help =
                                    "An RDMA packet is sent again after 4.096 microseconds times 2 "
                                    "to this power. 0, or more than 31, waits without limit."},
    [TUTTI_SET_RDMA_RETRIES] =
        {"NCCL_IB_RETRY_CNT", NULL, TUTTI_SETTING_NUMBER, .preset = 7, .most = 7,
         .help = "How often an RDMA packet is sent again before its connection fails."},
    [TUTTI_SET_GPUDIRECT] =
        {"TUTTI_GPUDIRECT", NULL, TUTTI_SETTING_SWITCH,
         .help = "On RDMA, keep the depot in GPU memory. This has never run on a real NIC."},
    [TUTTI_SET_SOCKET_BUFFER_BYTES] =
        {"TUTTI_SOCKET_BUFFER_BYTES", NULL, TUTTI_SETTING_BYTES, .preset = TUTTI_UNSET,
         .least = KIB, .most = 1024 * MIB,
         .help = "The send buffer of each TCP connection. Unset, Linux tunes it."},
    [TUTTI_SET_PACKET_FLAG_BITS] = {"TUTTI_PACKET_FLAG_BITS", NULL, TUTTI_SETTING_NUMBER,
                                    TUTTI_LOWEST, 32, 3, 32,
                                    .help = "For tests: narrow flags come round again sooner."},
    [TUTTI_SET_FIRST_SEQUENCE] = {"TUTTI_FIRST_SEQUENCE", NULL, TUTTI_SETTING_NUMBER, TUTTI_HIGHEST,
                                  0, INT64_MIN, INT64_MAX,
                                  .help = "For tests: where the counters start."},
};
