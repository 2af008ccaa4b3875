/* A sorted array of windows, searched by address. */
#include "runtime/domain/window_index.h"

#include <stdlib.h>
#include <string.h>

struct tutti_window_entry {
    tutti_window *window;
    struct tutti_buffer memory;
    uintptr_t reach; /* the highest end of this window and those before it */
};

/* How many windows start at or below the address. */
static size_t count_up_to(const struct tutti_window_index *index, const char *address)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)index->entries[middle].memory.start <= (uintptr_t)address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* After a change at `first`. Once a later entry keeps its reach, so do all after it. */
static void update_reaches(struct tutti_window_index *index, size_t first)
{
    for (size_t at = first; at < index->count; at++) {
        struct tutti_window_entry *entry = &index->entries[at];
        uintptr_t end = (uintptr_t)entry->memory.start + entry->memory.bytes;
        uintptr_t reach = at > 0 && entry[-1].reach > end ? entry[-1].reach : end;
        if (entry->reach == reach) {
            return;
        }
        entry->reach = reach;
    }
}

bool tutti_window_index_add(struct tutti_window_index *index, tutti_window *window,
                            struct tutti_buffer memory)
{
    if (index->count == index->capacity) {
        size_t capacity = 2 * index->capacity + 8;
        void *entries = reallocarray(index->entries, capacity, sizeof *index->entries);
        if (entries == NULL) {
            return false;
        }
        index->entries = entries;
        index->capacity = capacity;
    }
    size_t at = count_up_to(index, memory.start);
    struct tutti_window_entry *entry = &index->entries[at];
    memmove(entry + 1, entry, (index->count++ - at) * sizeof *entry);
    *entry = (struct tutti_window_entry){window, memory, 0};
    update_reaches(index, at);
    return true;
}

void tutti_window_index_remove(struct tutti_window_index *index, const tutti_window *window,
                               struct tutti_buffer memory)
{
    size_t end = count_up_to(index, memory.start);
    for (; end > 0 && index->entries[end - 1].memory.start == memory.start; end--) {
        struct tutti_window_entry *entry = &index->entries[end - 1];
        if (entry->window == window) {
            memmove(entry, entry + 1, (index->count-- - end) * sizeof *entry);
            update_reaches(index, end - 1);
            return;
        }
    }
}

/* New memory at a window's address is not that window's. A buffer that this rank does not hold has
 * no bytes and is not touched: its address only tells which window the others mean. */
static bool holds(struct tutti_buffer memory, struct tutti_buffer buffer)
{
    uint64_t offset = (uintptr_t)buffer.start - (uintptr_t)memory.start;
    return offset < memory.bytes && buffer.bytes <= memory.bytes - offset &&
           (buffer.bytes == 0 || buffer.allocation == memory.allocation);
}

tutti_window *tutti_window_index_find(const struct tutti_window_index *index,
                                      struct tutti_buffer buffer)
{
    size_t end = count_up_to(index, buffer.start);
    for (; end > 0 && index->entries[end - 1].reach > (uintptr_t)buffer.start; end--) {
        if (holds(index->entries[end - 1].memory, buffer)) {
            return index->entries[end - 1].window;
        }
    }
    return NULL;
}

void tutti_window_index_release(struct tutti_window_index *index)
{
    free(index->entries);
    *index = (struct tutti_window_index){0};
}
