/* Where a rank's ports are open, and what idle connections to them can do. The test connects only
 * to the ports of its own ranks. */
#include <arpa/inet.h>
#include <sys/resource.h>
#include <unistd.h>

#include "multinode/tcp/addresses.h"
#include "tests/support/faults.h"
#include "tests/support/network.h"

enum {
    DESCRIPTOR_LIMIT = 128,
    IDLE_CONNECTIONS = 300
};

/* The addresses at which this process listens for TCP. Returns how many there are. */
static int find_listeners(struct sockaddr_in *found, int capacity)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 1024 && count < capacity; descriptor++) {
        int listens = 0;
        found[count].sin_family = AF_UNIX;
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        count += listens &&
                 getsockname(descriptor, (struct sockaddr *)&found[count],
                             &(socklen_t){sizeof *found}) == 0 &&
                 found[count].sin_family != AF_UNIX;
    }
    return count;
}

/* Collective. Rank 1 connects to rank 0's port, and leaves the connections open. */
static void open_idle_connections(const struct rank *rank)
{
    struct sockaddr_in port = {0};
    CHECK(rank->number == 1 || find_listeners(&port, 1) == 1);
    port.sin_family = AF_INET;
    port.sin_addr.s_addr = (uint32_t)rank_highest(rank, port.sin_addr.s_addr);
    port.sin_port = (uint16_t)rank_highest(rank, port.sin_port);
    for (int index = 0; index < IDLE_CONNECTIONS && rank->number == 1; index++) {
        int connection = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connection >= 0 && connect(connection, (struct sockaddr *)&port, sizeof port) == 0);
        if (index % 2 == 1) {
            send(connection, "abc", 3, MSG_NOSIGNAL);
        }
    }
    rank_barrier(rank);
}

static void limit_descriptors(const struct rank *rank)
{
    const struct rlimit limit = {DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT};
    CHECK(rank->number == 1 || setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

static void idle_connections_body(struct rank *rank)
{
    limit_descriptors(rank);
    tutti_id id = rank_share_id(rank);
    open_idle_connections(rank);
    CHECK_OK(tutti_comm_create(&rank->comm, &id, rank->number, 2, NULL));
    int descriptors = count_entries("/proc/self/fd");
    rank_barrier(rank);
    open_idle_connections(rank);
    CHECK_EVENTUALLY(rank->number == 1 || count_entries("/proc/self/fd") <= descriptors);
    open_idle_connections(rank);
    check_sum(rank, rank->comm, 10);
}

/* Rank 0 has no free descriptor while the idle connections come, and then only the two that it
 * needs. Simulated GPU memory takes a descriptor too, so the buffer is allocated first. */
static void exhausted_body(struct rank *rank)
{
    int held[DESCRIPTOR_LIMIT + 1];
    int count = 0;
    limit_descriptors(rank);
    rank->comm = rank_create_comm(rank, NULL);
    int32_t *buffer = buffer_allocate(rank, 10 * sizeof *buffer);
    while (rank->number == 0 && (held[count] = dup(STDERR_FILENO)) >= 0) {
        count++;
    }
    open_idle_connections(rank);
    tutti_sleep(0.2);
    for (int freed = 0; freed < 2 && count > 0; freed++) {
        close(held[--count]);
    }
    rank_barrier(rank);
    check_sum_in(rank, rank->comm, buffer, 10);
    while (count > 0) {
        close(held[--count]);
    }
    buffer_free(rank, buffer);
}

static void check_only_chosen_listen(const struct rank *rank)
{
    struct sockaddr_in found[3];
    CHECK(find_listeners(found, 3) == 2);
    for (int index = 0; index < 2; index++) {
        uint32_t host = ntohl(found[index].sin_addr.s_addr) - (uint32_t)rank->number;
        CHECK(found[index].sin_family == AF_INET && (host == 0x0a000001 || host == 0x0a080001));
    }
}

/* Each host has eth0, lo and two more interfaces, of which one is chosen. */
static void interfaces_body(struct rank *rank)
{
    CHECK(network_configure("link add chosen type veth peer name other; address add 10.8.0.%d/24 "
                            "dev chosen; address add 10.9.0.%d/24 dev other; link set chosen up; "
                            "link set other up",
                            rank->number + 1, rank->number + 1));
    tutti_id id = rank_share_id(rank);
    if (rank->number == 0) {
        check_only_chosen_listen(rank);
    }
    CHECK_OK(tutti_comm_create(&rank->comm, &id, rank->number, 2, NULL));
    check_only_chosen_listen(rank);
    check_sum(rank, rank->comm, 10);
    CHECK(network_configure("link delete chosen"));
}

/* Each host has ib0, which was made after eth0 and leads nowhere. */
static void infiniband_body(struct rank *rank)
{
    struct tutti_addresses addresses;
    struct tutti_error error;
    CHECK(network_configure("link add ib0 type veth peer name other; address add 10.8.%d.1/24 "
                            "dev ib0; link set ib0 up",
                            rank->number));
    CHECK(tutti_addresses_find(&addresses, rank->number, &error) == TUTTI_OK);
    CHECK(addresses.count == 2);
    CHECK(addresses.hosts[0].s6_addr[13] == 8 && addresses.hosts[1].s6_addr[13] == 0);
    tutti_id id = rank_share_id(rank);
    CHECK_OK(tutti_comm_create(&rank->comm, &id, rank->number, 2, NULL));
    check_sum(rank, rank->comm, 10);
    CHECK(network_configure("link delete ib0"));
}

TEST(ip_over_infiniband_is_offered_first)
{
    SKIP_WITHOUT_NETWORK();
    job_run((struct job){
        .body = infiniband_body, .nodes = "ab", .settings = {"NCCL_SOCKET_IFNAME="}, .bare = true});
}

TEST(idle_connections_fail_neither_init_nor_a_first_call)
{
    job_run((struct job){.body = idle_connections_body,
                         .nodes = "ab",
                         .settings = {"TUTTI_INIT_TIMEOUT=10", "TUTTI_COURIERS=1"},
                         .bare = true});
}

TEST(a_port_outlasts_idle_connections_at_the_descriptor_limit)
{
    job_run((struct job){.body = exhausted_body,
                         .nodes = "ab",
                         .settings = {"TUTTI_TIMEOUT=10", "TUTTI_COURIERS=1"},
                         .bare = true});
}

TEST(ports_are_open_only_on_the_chosen_interfaces)
{
    SKIP_WITHOUT_NETWORK();
    job_run((struct job){.body = interfaces_body,
                         .nodes = "ab",
                         .settings = {"NCCL_SOCKET_IFNAME=eth0,chosen"},
                         .bare = true});
}

TEST_MAIN(cmocka_unit_test(ip_over_infiniband_is_offered_first),
          cmocka_unit_test(idle_connections_fail_neither_init_nor_a_first_call),
          cmocka_unit_test(a_port_outlasts_idle_connections_at_the_descriptor_limit),
          cmocka_unit_test(ports_are_open_only_on_the_chosen_interfaces))
