/* Finds the window that holds a buffer. Windows may overlap. The index starts zeroed, does not own
 * the windows, and leaves locking to its caller. */
#pragma once

#include "runtime/plan/request.h"

struct tutti_window_entry;

struct tutti_window_index {
    struct tutti_window_entry *entries; /* by address, and then by age */
    size_t count;
    size_t capacity;
};

/* `memory` is the window's. Returns false if there is no room. */
bool tutti_window_index_add(struct tutti_window_index *index, tutti_window *window,
                            struct tutti_buffer memory);

/* Does nothing if the window is not there. */
void tutti_window_index_remove(struct tutti_window_index *index, const tutti_window *window,
                               struct tutti_buffer memory);

/* Of several it gives the one that starts last, and of those the newest. NULL if there is none. */
tutti_window *tutti_window_index_find(const struct tutti_window_index *index,
                                      struct tutti_buffer buffer);

void tutti_window_index_release(struct tutti_window_index *index);
