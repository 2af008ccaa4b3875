/* Builds the test's network namespaces and their switch, with ip(8). */
#include "tests/support/network.h"

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/descriptors.h"

static int hosts[NETWORK_HOSTS];
static int switch_namespace;

bool network_configure(const char *format, ...)
{
    char commands[512];
    char line[640];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(commands, sizeof commands, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "echo '%s' | tr ';' '\\n' | PATH=$PATH:/usr/sbin ip -batch -",
             commands);
    return system(line) == 0;
}

static bool write_file(const char *path, const char *format, unsigned number)
{
    int file = open(path, O_WRONLY);
    bool written = file >= 0 && dprintf(file, format, number) > 0;
    tutti_close(&file);
    return written;
}

static bool become_root_of_new_namespace(void)
{
    uid_t user = geteuid();
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/uid_map", "0 %u 1", user);
}

static int new_namespace(void)
{
    return unshare(CLONE_NEWNET) == 0 ? open("/proc/thread-self/ns/net", O_RDONLY) : -1;
}

/* ip(8) inherits the namespaces' descriptors, and so can name them. */
static bool build(void)
{
    switch_namespace = new_namespace();
    if (switch_namespace < 0 && become_root_of_new_namespace()) {
        switch_namespace = new_namespace();
    }
    bool built = switch_namespace >= 0 &&
                 network_configure("link set lo up; link add switch up type bridge");
    for (int host = 0; host < NETWORK_HOSTS && built; host++) {
        hosts[host] = new_namespace();
        built =
            hosts[host] >= 0 &&
            network_configure("link set lo up; link add eth0 type veth peer name port%d netns "
                              "/proc/self/fd/%d; address add 10.0.0.%d/24 dev eth0; address add "
                              "fd00::%d/64 dev eth0 nodad; link set eth0 up",
                              host, switch_namespace, host + 1, host + 1);
        built = setns(switch_namespace, CLONE_NEWNET) == 0 && built &&
                network_configure("link set port%d master switch up", host);
    }
    return built;
}

bool network_exists(void)
{
    static int exists = -1;
    if (exists < 0) {
        exists = getenv("TEST_LOOPBACK") == NULL &&
                 system("PATH=$PATH:/usr/sbin command -v ip >/dev/null") == 0 && build();
        printf(exists ? "nodes are network namespaces\n"
                      : "nodes talk over loopback, since the test has no network namespaces\n");
    }
    return exists;
}

static void require(bool holds)
{
    if (!holds) {
        perror("changing the test's network");
        _exit(1);
    }
}

void network_enter(int host)
{
    require(setns(hosts[host], CLONE_NEWNET) == 0);
}

void network_plug(int host, bool plugged)
{
    int original = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    require(setns(switch_namespace, CLONE_NEWNET) == 0);
    require(network_configure("link set port%d %s", host, plugged ? "master switch" : "nomaster"));
    require(setns(original, CLONE_NEWNET) == 0);
    tutti_close(&original);
}
