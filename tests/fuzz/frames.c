/* A libFuzzer target: any bytes, cut up anyhow, as a hub reads them from a peer. */
#include <stdlib.h>
#include <unistd.h>

#include "multinode/rendezvous/round.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A record that was accepted must come out of the round as it went in. */
static void take_frame(const struct tutti_reader *reader, struct tutti_round *round)
{
    unsigned char copy[sizeof(struct tutti_record) + TUTTI_RECORD_LIMIT];
    const size_t head = sizeof(struct tutti_record);
    size_t length = reader->header.length;
    struct tutti_error error;
    uint32_t rank;
    if (length > TUTTI_FRAME_LIMIT || tutti_frame_failure(reader, &error) == TUTTI_OK) {
        abort();
    }
    if (tutti_round_add(round, reader->payload, length, &rank, &error) == TUTTI_OK &&
        (tutti_round_copy(round, rank, copy) != length ||
         memcmp(copy + head, reader->payload + head, length - head) != 0)) {
        abort();
    }
    tutti_round_missing(round, error.text, 40);
}

/* The first byte says how much arrives at a time. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct tutti_reader reader = {0};
    struct tutti_round round = {0};
    enum tutti_reception got = TUTTI_GOT_NOTHING;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
        abort();
    }
    for (size_t at = 1; at < size && got != TUTTI_GOT_END; at += data[0] + 1U) {
        send(ends[0], data + at, size - at <= data[0] ? size - at : data[0] + 1U, 0);
        while ((got = tutti_reader_read(&reader, ends[1], TUTTI_FRAME_LIMIT)) == TUTTI_GOT_FRAME) {
            take_frame(&reader, &round);
        }
    }
    tutti_reader_release(&reader);
    tutti_round_clear(&round);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
