/* Chooses network interfaces as NCCL_SOCKET_IFNAME says, and converts and prints addresses. */
#include "multinode/tcp/addresses.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/settings.h"
#include "multinode/tcp/keepalive.h"

enum {
    INTERFACE_LIMIT = 64
};

/* With no setting, the first of these lists that chooses anything counts. */
static const char *const default_lists[] = {"^docker,br-,virbr,lo", "^lo", "lo"};

struct interface {
    const char *name;
    struct in6_addr host;
};

/* A link-local address means nothing on another machine without the name of an interface there. */
static bool host_of(const struct sockaddr *address, int64_t family, struct in6_addr *host)
{
    if (address != NULL && address->sa_family == AF_INET && family != TUTTI_FAMILY_IPV6) {
        *host = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff}};
        memcpy(host->s6_addr + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
        return true;
    }
    if (address != NULL && address->sa_family == AF_INET6 && family != TUTTI_FAMILY_IPV4) {
        *host = ((const struct sockaddr_in6 *)address)->sin6_addr;
        return !IN6_IS_ADDR_LINKLOCAL(host);
    }
    return false;
}

/* IPv4 addresses are listed before IPv6 ones, so an interface that has both gives its IPv4 one. */
static int choose(const struct ifaddrs *entry, const char *list, int64_t family,
                  struct interface *chosen, int count)
{
    for (; entry != NULL && count < INTERFACE_LIMIT; entry = entry->ifa_next) {
        bool wanted = (entry->ifa_flags & IFF_UP) && tutti_list_chooses(list, entry->ifa_name, 0) &&
                      host_of(entry->ifa_addr, family, &chosen[count].host);
        for (int index = 0; index < count; index++) {
            wanted &= strcmp(chosen[index].name, entry->ifa_name) != 0;
        }
        chosen[count].name = entry->ifa_name;
        count += wanted;
    }
    return count;
}

/* Matches ever longer prefixes of the list, so that interfaces come in the order of the list's
 * entries. */
static int choose_in_order(const struct ifaddrs *entries, const char *list, int64_t family,
                           struct interface *chosen)
{
    char start[256];
    int count = 0;
    for (const char *comma = strchr(list, ',');
         comma != NULL && *list != '^' && comma - list < (long)sizeof start;
         comma = strchr(comma + 1, ',')) {
        snprintf(start, sizeof start, "%.*s", (int)(comma - list), list);
        count = choose(entries, start, family, chosen, count);
    }
    return choose(entries, list, family, chosen, count);
}

tutti_status tutti_addresses_find(struct tutti_addresses *addresses, int turn,
                                  struct tutti_error *error)
{
    const char *list = tutti_setting_text(TUTTI_SET_SOCKET_INTERFACES);
    struct interface chosen[INTERFACE_LIMIT];
    struct ifaddrs *entries;
    int64_t family;
    TUTTI_TRY(tutti_setting_number(TUTTI_SET_SOCKET_FAMILY, &family, error));
    if (getifaddrs(&entries) != 0) {
        return TUTTI_FAIL_ERRNO(error, "listing the network interfaces");
    }
    int count = list != NULL ? choose_in_order(entries, list, family, chosen) : 0;
    for (size_t index = 0; list == NULL && count == 0 && index < TUTTI_COUNT(default_lists);
         index++) {
        /* As for NCCL, IP over InfiniBand comes first. The others serve where it leads nowhere. */
        count = choose(entries, "ib", family, chosen, 0);
        count = choose(entries, default_lists[index], family, chosen, count);
    }
    freeifaddrs(entries);
    if (count == 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM,
                          "no network interface is up and has an address; NCCL_SOCKET_IFNAME is %s",
                          list != NULL ? list : "unset");
    }
    int first = list != NULL && *list != '^' ? turn : 0;
    *addresses = (struct tutti_addresses){0};
    for (; addresses->count < count && addresses->count < TUTTI_ADDRESS_LIMIT; addresses->count++) {
        addresses->hosts[addresses->count] = chosen[(first + addresses->count) % count].host;
    }
    return TUTTI_OK;
}

tutti_status tutti_addresses_parse(struct tutti_addresses *addresses, const char *text,
                                   struct tutti_error *error)
{
    const char *colon = strrchr(text, ':');
    char *end = NULL;
    long port = colon != NULL ? strtol(colon + 1, &end, 10) : 0;
    if (port < 1 || port > UINT16_MAX || *end != '\0' || colon == text) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "NCCL_COMM_ID is \"%s\", expected HOST:PORT or [IPV6]:PORT", text);
    }
    char host[NI_MAXHOST];
    bool bracketed = text[0] == '[' && colon[-1] == ']';
    struct addrinfo *found = NULL;
    snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * bracketed, text + bracketed);
    *addresses = (struct tutti_addresses){.port = (uint16_t)port};
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0) {
        return TUTTI_OK;
    }
    for (const struct addrinfo *entry = found;
         entry != NULL && addresses->count < TUTTI_ADDRESS_LIMIT; entry = entry->ai_next) {
        addresses->count +=
            host_of(entry->ai_addr, TUTTI_FAMILY_ANY, &addresses->hosts[addresses->count]);
    }
    freeaddrinfo(found);
    return TUTTI_OK;
}

bool tutti_addresses_have(const struct tutti_addresses *addresses, const struct in6_addr *host)
{
    bool has = false;
    for (int index = 0; index < addresses->count && index < TUTTI_ADDRESS_LIMIT; index++) {
        has |= IN6_ARE_ADDR_EQUAL(&addresses->hosts[index], host);
    }
    return has;
}

struct tutti_endpoint tutti_endpoint_of(const struct tutti_addresses *addresses, int index)
{
    const struct in6_addr *host = &addresses->hosts[index];
    struct tutti_endpoint endpoint = {
        .ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(addresses->port), .sin6_addr = *host},
        .length = sizeof endpoint.ipv6,
    };
    if (IN6_IS_ADDR_V4MAPPED(host)) {
        endpoint.ipv4 =
            (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(addresses->port)};
        endpoint.length = sizeof endpoint.ipv4;
        memcpy(&endpoint.ipv4.sin_addr, host->s6_addr + 12, 4);
    }
    return endpoint;
}

void tutti_endpoint_describe(const struct tutti_endpoint *endpoint, char *text)
{
    char host[INET6_ADDRSTRLEN];
    if (endpoint->any.sa_family == AF_INET) {
        inet_ntop(AF_INET, &endpoint->ipv4.sin_addr, host, sizeof host);
        snprintf(text, TUTTI_ADDRESS_TEXT, "%s:%u", host, ntohs(endpoint->ipv4.sin_port));
    } else if (endpoint->any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &endpoint->ipv6.sin6_addr, host, sizeof host);
        snprintf(text, TUTTI_ADDRESS_TEXT, "[%s]:%u", host, ntohs(endpoint->ipv6.sin6_port));
    } else {
        snprintf(text, TUTTI_ADDRESS_TEXT, "a Unix socket");
    }
}

/* BBR paces each burst by a timer, and every 10 s it all but stops a connection for 200 ms, which
 * stalls all ranks. Any other choice of the machine's is left alone. */
static void avoid_bbr(int socket)
{
    char name[16] = "";
    getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name - 1});
    if (strncmp(name, "bbr", 3) == 0) {
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "cubic", strlen("cubic"));
    }
}

void tutti_set_tcp_options(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    tutti_keep_alive(socket);
    avoid_bbr(socket);
}
