#include "multinode/enquiry.h"

#include <poll.h>

#include "base/descriptors.h"
#include "base/running_time.h"

static enum tutti_reply read_notice(int connection, double deadline, void *notice, size_t bytes)
{
    struct tutti_reader reader = {0};
    enum tutti_reception got;
    while ((got = tutti_reader_read(&reader, connection, (uint32_t)bytes)) == TUTTI_GOT_NOTHING &&
           tutti_dial_has_time(&deadline)) {
        poll(&(struct pollfd){connection, POLLIN, 0}, 1, 20);
    }
    bool is_whole = got == TUTTI_GOT_FRAME && reader.header.type == TUTTI_FRAME_NOTICE &&
                    reader.header.length == bytes;
    if (is_whole) {
        memcpy(notice, reader.payload, bytes);
    }
    tutti_reader_release(&reader);
    return is_whole ? TUTTI_ANSWERED : TUTTI_UNANSWERED;
}

enum tutti_reply tutti_enquire_and_hold(struct tutti_identity identity,
                                        const struct tutti_addresses *addresses, double seconds,
                                        void *notice, size_t bytes, int *unanswered)
{
    double deadline = tutti_running_seconds() + seconds + (addresses->count - 1) * TUTTI_HEAD_START;
    struct tutti_dial dial = {identity, .hello = "", .interrupt = -1,
                              .keeps_going = tutti_dial_has_time, .context = &deadline};
    dial.unanswered = unanswered;
    struct tutti_error error;
    tutti_dial_aim(&dial, addresses);
    if (tutti_dial(&dial, &error) != TUTTI_OK) {
        return TUTTI_UNANSWERED;
    }
    if (dial.connection < 0) {
        return dial.is_unwanted     ? TUTTI_NO_SUCH_RANK
               : dial.has_connected ? TUTTI_UNANSWERED
                                    : TUTTI_UNREACHED;
    }
    enum tutti_reply reply = read_notice(dial.connection, deadline, notice, bytes);
    tutti_close(&dial.connection);
    return reply;
}

enum tutti_reply tutti_enquire(struct tutti_identity identity,
                               const struct tutti_addresses *addresses, double seconds,
                               void *notice, size_t bytes)
{
    return tutti_enquire_and_hold(identity, addresses, seconds, notice, bytes, NULL);
}
