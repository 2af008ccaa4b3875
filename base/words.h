/*
 * A growing array of 64-bit words, in which a launch's items are built. It starts zeroed, owns its
 * memory, and keeps that from one launch to the next. One thread at a time may use it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct tutti_words {
    uint64_t *at;
    size_t count;
    size_t capacity;
    bool lacks_memory; /* something could not be added */
};

/* Adds whole words. If `from` is NULL they are zero. */
void tutti_words_add(struct tutti_words *words, const void *from, size_t bytes);

void tutti_words_append(struct tutti_words *words, const struct tutti_words *more);
void tutti_words_clear(struct tutti_words *words);
void tutti_words_release(struct tutti_words *words);
