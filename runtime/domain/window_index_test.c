/* The index of windows, against a search of them all. */
#include "runtime/domain/window_index.h"
#include "tests/support/calls.h"

enum {
    WINDOWS = 200,
    SPACE = 4000
};

static struct tutti_buffer windows[WINDOWS]; /* one with no bytes is not in the index */
static int ages[WINDOWS];

static struct tutti_buffer random_buffer(uint64_t *state, uint64_t most_bytes)
{
    return (struct tutti_buffer){(char *)(8 + random_next(state) % SPACE / 8 * 8),
                                 1 + random_next(state) % most_bytes, random_next(state) % 2};
}

static void *search_all(struct tutti_buffer buffer)
{
    int best = -1;
    for (int at = 0; at < WINDOWS; at++) {
        struct tutti_buffer window = windows[at];
        if (window.start <= buffer.start && window.allocation == buffer.allocation &&
            buffer.start + buffer.bytes <= window.start + window.bytes &&
            (best < 0 || window.start > windows[best].start ||
             (window.start == windows[best].start && ages[at] > ages[best]))) {
            best = at;
        }
    }
    return best >= 0 ? &windows[best] : NULL;
}

TEST(it_finds_the_innermost_of_overlapping_windows)
{
    struct tutti_window_index index = {0};
    uint64_t seed = 1;
    int hits = 0;
    for (int step = 0; step < 20000; step++) {
        int at = (int)(random_next(&seed) % WINDOWS);
        tutti_window *handle = (tutti_window *)&windows[at];
        if (windows[at].bytes > 0) {
            tutti_window_index_remove(&index, handle, windows[at]);
            windows[at] = (struct tutti_buffer){0};
        } else {
            windows[at] = random_buffer(&seed, step % 50 == 0 ? SPACE : 100);
            ages[at] = step;
            assert_true(tutti_window_index_add(&index, handle, windows[at]));
        }
        struct tutti_buffer buffer = random_buffer(&seed, 40);
        assert_ptr_equal(tutti_window_index_find(&index, buffer), search_all(buffer));
        hits += search_all(buffer) != NULL;
    }
    assert_in_range(hits, 2000, 18000);
    tutti_window_index_release(&index);
}

TEST_MAIN(cmocka_unit_test(it_finds_the_innermost_of_overlapping_windows))
