/* Counts around 2^31 and 2^32. Two ranks need 9 GB between them. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/memory.h"

enum {
    PERIOD = 251,
    STAGE = PERIOD << 16
};

/* Byte i is i modulo a prime, times the factor. */
static void make_stage(uint8_t *stage, int factor)
{
    for (size_t at = 0; at < STAGE; at++) {
        stage[at] = (uint8_t)(at % PERIOD * (size_t)factor);
    }
}

static void fill(const struct rank *rank, uint8_t *buffer, size_t bytes, int factor, uint8_t *stage)
{
    make_stage(stage, factor);
    for (size_t at = 0; at < bytes; at += STAGE) {
        buffer_copy(rank, buffer + at, stage, bytes - at < STAGE ? bytes - at : STAGE);
    }
}

static void check(const struct rank *rank, const uint8_t *buffer, size_t bytes, int factor,
                  uint8_t *stage)
{
    make_stage(stage, factor);
    for (size_t at = 0; at < bytes; at += STAGE) {
        size_t part = bytes - at < STAGE ? bytes - at : STAGE;
        buffer_copy(rank, stage + STAGE, buffer + at, part);
        CHECK(memcmp(stage, stage + STAGE, part) == 0);
    }
}

static void large_body(struct rank *rank)
{
    const size_t half = (size_t)1 << 31;
    const size_t counts[] = {half - 1, half + 1, 2 * half - 1, 2 * half + 1};
    uint8_t *stage = malloc(2 * STAGE);
    uint8_t *buffer;
    tutti_window *window;
    CHECK(stage != NULL);
    CHECK_OK(tutti_memory_allocate((void **)&buffer, 2 * half + 2));
    for (size_t index = 0; index < TUTTI_COUNT(counts); index++) {
        fill(rank, buffer, counts[index], rank->number + 1, stage);
        buffer_set(rank, buffer + counts[index], 0x55, 1);
        CHECK_OK(tutti_all_reduce(rank->comm, buffer, buffer, counts[index], TUTTI_UINT8, TUTTI_SUM,
                                  rank->stream));
        check(rank, buffer, counts[index], 3, stage);
        CHECK(buffer_holds_byte(rank, buffer + counts[index], 0x55, 1));
    }
    fill(rank, buffer, counts[3], rank->number + 5, stage);
    CHECK_OK(rank->number == 0
                 ? tutti_send(rank->comm, buffer, counts[3], TUTTI_UINT8, 1, rank->stream)
                 : tutti_receive(rank->comm, buffer, counts[3], TUTTI_UINT8, 0, rank->stream));
    check(rank, buffer, counts[3], 5, stage);
    CHECK_OK(tutti_window_register(rank->comm, buffer, 2 * half + 2, &window));
    uint8_t *own = buffer + (size_t)rank->number * (half + 1);
    fill(rank, own, half + 1, rank->number + 7, stage);
    CHECK_OK(tutti_all_gather(rank->comm, own, buffer, half + 1, TUTTI_UINT8, rank->stream));
    check(rank, buffer, half + 1, 7, stage);
    check(rank, buffer + half + 1, half + 1, 8, stage);
    CHECK(comm_tally(rank->comm, TUTTI_DIRECT) == 1);
    CHECK_OK(tutti_memory_free(buffer));
    free(stage);
}

TEST(counts_past_32_bits)
{
    job_run((struct job){2, .body = large_body});
}

TEST_MAIN(cmocka_unit_test(counts_past_32_bits))
