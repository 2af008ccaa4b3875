/* One of a hub's connections. What it cannot send at once, it keeps. */
#pragma once

#include "multinode/meeting/roll.h"

struct tutti_line {
    int socket; /* -1 once it has ended */
    struct tutti_reader reader;
    struct tutti_card card; /* of the rank at its other end, if that is known */
    bool leads_up;
    unsigned char *backlog;
    size_t queued;
    size_t sent;
    struct tutti_line *next;
};

/* Takes the socket over. Returns NULL, and closes it, if there is no memory. */
struct tutti_line *tutti_line_create(int socket, bool leads_up);
void tutti_line_destroy(struct tutti_line *line);

/* If it fails, the line's next read finds its end. */
void tutti_line_send(struct tutti_line *line, struct tutti_frame_header header,
                     const void *payload);
void tutti_line_flush(struct tutti_line *line);

static inline bool tutti_line_has_backlog(const struct tutti_line *line)
{
    return line->socket >= 0 && line->sent < line->queued;
}
