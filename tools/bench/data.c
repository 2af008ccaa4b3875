/* Makes the benchmark's inputs, and checks its outputs against the expected values. */
#include "tools/bench/data.h"

#include <stdlib.h>
#include <string.h>

#include "tools/common/support.h"

/* Where a rank's input starts in the table, so that the ranks' inputs differ. */
static size_t phase_of(int rank)
{
    return (size_t)rank * 7919;
}

static void store(uint32_t *table, size_t index, enum element element, int32_t value)
{
    float real = (float)value;
    uint32_t bits;
    memcpy(&bits, &real, sizeof bits);
    if (element == INT32) {
        bits = (uint32_t)value;
    } else if (element == BFLOAT16) {
        bits >>= 16;
    } else if (element == FLOAT16 && value != 0) {
        bits = (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112U << 23)) >> 13;
    }
    memcpy((char *)table + index * element_bytes(element), &bits, element_bytes(element));
}

void data_make(struct data *data, enum element element, int ranks)
{
    static const int32_t exact_up_to[ELEMENTS] = {1 << 24, 1 << 8, 1 << 11, 1 << 29};
    static int32_t values[PERIOD];
    unsigned short state[3] = {1, 2, (unsigned short)element};
    int32_t bound = exact_up_to[element] / ranks;
    data->element = element;
    for (size_t index = 0; index < PERIOD; index++) {
        values[index] = (int32_t)(nrand48(state) % (2 * bound + 1)) - bound;
        store(data->inputs, index, element, values[index]);
    }
    for (size_t index = 0; index < PERIOD; index++) {
        int32_t sum = 0;
        for (int rank = 0; rank < ranks; rank++) {
            sum += values[(index + phase_of(rank)) % PERIOD];
        }
        store(data->sums, index, element, sum);
    }
}

/* A position in a table, which wraps round at the table's end. */
struct cursor {
    const char *table;
    size_t period;
    size_t at;
};

static struct cursor cursor_at(const struct data *data, const uint32_t *table, size_t index)
{
    size_t size = element_bytes(data->element);
    return (struct cursor){(const char *)table, PERIOD * size, index % PERIOD * size};
}

/* Returns the next bytes and moves past them. It lowers `*bytes` if the table ends sooner. */
static const char *advance(struct cursor *cursor, size_t *bytes)
{
    const char *start = cursor->table + cursor->at;
    *bytes = *bytes < cursor->period - cursor->at ? *bytes : cursor->period - cursor->at;
    cursor->at = (cursor->at + *bytes) % cursor->period;
    return start;
}

void data_fill(const struct data *data, const struct backend *backend, int rank, char *input,
               size_t bytes)
{
    struct cursor cursor = cursor_at(data, data->inputs, phase_of(rank));
    for (size_t done = 0; done < bytes; done += STAGE_BYTES) {
        size_t part = bytes - done < STAGE_BYTES ? bytes - done : STAGE_BYTES;
        for (size_t at = 0, run; (run = part - at) > 0; at += run) {
            const char *source = advance(&cursor, &run);
            memcpy(backend->stage + at, source, run);
        }
        backend_copy(backend, input + done, backend->stage, part);
    }
}

static bool matches(const struct backend *backend, struct cursor cursor, const char *output,
                    size_t bytes)
{
    for (size_t done = 0; done < bytes; done += STAGE_BYTES) {
        size_t part = bytes - done < STAGE_BYTES ? bytes - done : STAGE_BYTES;
        backend_copy(backend, backend->stage, output + done, part);
        for (size_t at = 0, run; (run = part - at) > 0; at += run) {
            const char *expected = advance(&cursor, &run);
            if (memcmp(backend->stage + at, expected, run) != 0) {
                return false;
            }
        }
    }
    return true;
}

/* What a rank's output should hold from element `count` x `piece` on. */
static struct cursor expected_of(const struct data *data, const struct library *library,
                                 const struct bench_case *call, int piece)
{
    enum collective collective = call->collective;
    bool sums = collective == ALL_REDUCE || collective == REDUCE || collective == REDUCE_SCATTER;
    bool scatters =
        collective == REDUCE_SCATTER || collective == ALL_TO_ALL || collective == SCATTER;
    int sender =
        collective == SEND_RECEIVE ? (library->rank + library->ranks - 1) % library->ranks : piece;
    size_t first = call->shift + (scatters ? (size_t)library->rank * call->count : 0);
    return sums ? cursor_at(data, data->sums, first)
                : cursor_at(data, data->inputs, phase_of(sender) + first);
}

void data_check(const struct data *data, const struct backend *backend,
                const struct library *library, const struct bench_case *call, const char *output)
{
    enum collective collective = call->collective;
    size_t bytes = call->count * element_bytes(call->element);
    bool gathers = collective == ALL_GATHER || collective == ALL_TO_ALL || collective == GATHER;
    if ((collective == REDUCE || collective == GATHER) && library->rank != 0) {
        return;
    }
    for (int piece = 0; piece < (gathers ? library->ranks : 1); piece++) {
        if (!matches(backend, expected_of(data, library, call, piece), output + piece * bytes,
                     bytes)) {
            die(EXIT_FAILURE, "wrong result on rank %d: %s of %zu bytes of %s, by %s",
                library->rank, collective_names[collective], call->bytes,
                element_names[call->element], library->path);
        }
    }
}
