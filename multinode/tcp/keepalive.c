/*
 * Derives TCP's keep-alive options from TUTTI_SILENCE_TIMEOUT, and reads its retransmission counts.
 */
#include "multinode/tcp/keepalive.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/settings.h"

int tutti_keepalive_seconds(void)
{
    return (int)(tutti_setting_value(TUTTI_SET_SILENCE_TIMEOUT) * 4 / 5);
}

void tutti_keep_alive(int socket)
{
    int seconds = tutti_keepalive_seconds();
    int interval = seconds >= 8 ? seconds / 8 : 1;
    int probes = seconds > 4 ? 4 : seconds - 1;
    const int options[][3] = {
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, seconds - probes * interval},
        {IPPROTO_TCP, TCP_KEEPINTVL, interval},
        {IPPROTO_TCP, TCP_KEEPCNT, probes},
    };
    for (size_t index = 0; index < TUTTI_COUNT(options); index++) {
        setsockopt(socket, options[index][0], options[index][1], &options[index][2], sizeof(int));
    }
}

/* Any acknowledgement clears both counts. An old last acknowledgement is not enough, since that may
 * only mean that nothing was sent. */
bool tutti_socket_is_unreachable(int socket)
{
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return (info.tcpi_retransmits > 1 || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv / 1000 >= (unsigned)tutti_keepalive_seconds();
}

bool tutti_means_unreachable(int cause)
{
    return cause == ETIMEDOUT || cause == EHOSTUNREACH || cause == ENETUNREACH;
}
