/*
 * The IP addresses and the port at which a process listens. They are plain values, and any thread
 * may call.
 */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

#include "base/error.h"

enum {
    TUTTI_ADDRESS_LIMIT = 4,
    TUTTI_ADDRESS_TEXT = 64
};

/* The most promising comes first. An IPv4 address is mapped into IPv6. */
struct tutti_addresses {
    uint16_t port;
    uint16_t count;
    struct in6_addr hosts[TUTTI_ADDRESS_LIMIT];
};

/* One address as the socket calls want it. */
struct tutti_endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

/* An address for each interface that the settings choose, with no port yet. Where they name
 * several, `turn` says which comes first, so that a node's ranks spread over them. */
TUTTI_MUST_CHECK tutti_status tutti_addresses_find(struct tutti_addresses *addresses, int turn,
                                                   struct tutti_error *error);

/* From HOST:PORT or [HOST]:PORT. A host that does not resolve gives no address, and no error. */
TUTTI_MUST_CHECK tutti_status tutti_addresses_parse(struct tutti_addresses *addresses,
                                                    const char *text, struct tutti_error *error);

bool tutti_addresses_have(const struct tutti_addresses *addresses, const struct in6_addr *host);

struct tutti_endpoint tutti_endpoint_of(const struct tutti_addresses *addresses, int index);

/* `text` has room for TUTTI_ADDRESS_TEXT. */
void tutti_endpoint_describe(const struct tutti_endpoint *endpoint, char *text);

/* Turns on TCP_NODELAY and keep-alives, and replaces BBR by CUBIC. */
void tutti_set_tcp_options(int socket);
