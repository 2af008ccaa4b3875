/* Grows an array of words by doubling. */
#include "base/words.h"

#include <stdlib.h>
#include <string.h>

void tutti_words_add(struct tutti_words *words, const void *from, size_t bytes)
{
    size_t count = words->count + bytes / sizeof *words->at;
    if (count > words->capacity) {
        uint64_t *grown = realloc(words->at, 2 * count * sizeof *grown);
        if (grown == NULL) {
            words->lacks_memory = true;
            return;
        }
        words->at = grown;
        words->capacity = 2 * count;
    }
    if (bytes > 0 && from != NULL) {
        memcpy(words->at + words->count, from, bytes);
    } else if (bytes > 0) {
        memset(words->at + words->count, 0, bytes);
    }
    words->count = count;
}

void tutti_words_append(struct tutti_words *words, const struct tutti_words *more)
{
    tutti_words_add(words, more->at, more->count * sizeof *more->at);
    words->lacks_memory |= more->lacks_memory;
}

void tutti_words_clear(struct tutti_words *words)
{
    words->count = 0;
    words->lacks_memory = false;
}

void tutti_words_release(struct tutti_words *words)
{
    free(words->at);
    *words = (struct tutti_words){0};
}
