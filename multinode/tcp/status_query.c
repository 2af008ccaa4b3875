/* A status query is a connection with an empty hello, which a rank's acceptor answers. */
#include "multinode/tcp/status_query.h"

#include <poll.h>

#include "base/descriptors.h"
#include "base/system.h"

static enum tutti_reply receive_page(int connection, double deadline, void *page, size_t bytes)
{
    struct tutti_reader reader = {0};
    enum tutti_reception got;
    while ((got = tutti_reader_read(&reader, connection, (uint32_t)bytes)) == TUTTI_GOT_NOTHING &&
           tutti_has_time_left(&deadline)) {
        poll(&(struct pollfd){connection, POLLIN, 0}, 1, 20);
    }
    bool is_whole = got == TUTTI_GOT_FRAME && reader.header.type == TUTTI_FRAME_STATUS &&
                    reader.header.length == bytes;
    if (is_whole) {
        memcpy(page, reader.payload, bytes);
    }
    tutti_reader_release(&reader);
    return is_whole ? TUTTI_ANSWERED : TUTTI_UNANSWERED;
}

enum tutti_reply tutti_query_status_and_hold(struct tutti_identity identity,
                                             const struct tutti_addresses *addresses,
                                             double seconds, void *page, size_t bytes,
                                             int *unanswered)
{
    double deadline = tutti_running_seconds() + seconds + (addresses->count - 1) * TUTTI_HEAD_START;
    struct tutti_connector connector = {.identity = identity,
                                        .interrupt = -1,
                                        .keeps_going = tutti_has_time_left,
                                        .context = &deadline};
    connector.unanswered = unanswered;
    struct tutti_error error;
    tutti_connector_aim(&connector, addresses);
    if (tutti_connect(&connector, &error) != TUTTI_OK) {
        return TUTTI_UNANSWERED;
    }
    if (connector.connection < 0) {
        return connector.is_unwanted     ? TUTTI_NO_SUCH_RANK
               : connector.has_connected ? TUTTI_UNANSWERED
                                         : TUTTI_UNREACHED;
    }
    enum tutti_reply reply = receive_page(connector.connection, deadline, page, bytes);
    tutti_close(&connector.connection);
    return reply;
}
