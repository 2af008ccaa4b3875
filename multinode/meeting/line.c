#include "multinode/meeting/line.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptors.h"

struct tutti_line *tutti_line_create(int socket, bool leads_up)
{
    struct tutti_line *line = malloc(sizeof *line);
    if (line == NULL) {
        tutti_close(&socket);
        return NULL;
    }
    *line = (struct tutti_line){socket, .leads_up = leads_up};
    return line;
}

void tutti_line_destroy(struct tutti_line *line)
{
    tutti_close(&line->socket);
    tutti_reader_release(&line->reader);
    free(line->backlog);
    free(line);
}

void tutti_line_send(struct tutti_line *line, struct tutti_frame_header header, const void *payload)
{
    unsigned char *grown = realloc(line->backlog, line->queued + sizeof header + header.length);
    if (grown == NULL) {
        shutdown(line->socket, SHUT_RDWR);
        return;
    }
    memcpy(grown + line->queued, &header, sizeof header);
    memcpy(grown + line->queued + sizeof header, payload, header.length);
    line->backlog = grown;
    line->queued += sizeof header + header.length;
}

void tutti_line_flush(struct tutti_line *line)
{
    if (!tutti_line_has_backlog(line)) {
        return;
    }
    ssize_t sent = send(line->socket, line->backlog + line->sent, line->queued - line->sent,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    line->sent += sent > 0 ? (size_t)sent : 0;
    if (line->sent == line->queued || (sent < 0 && errno != EAGAIN)) {
        line->sent = 0;
        line->queued = 0;
    }
}
