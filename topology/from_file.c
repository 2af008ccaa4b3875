/* Reads a topology file with Expat, and lets its root element decide whose format it is. hwloc may
 * be built with a parser that knows only its own output, so it gets the file rewritten plainly. */
#include <expat.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/system.h"
#include "topology/sources.h"

#if XML_MAJOR_VERSION == 2 && XML_MINOR_VERSION < 9
#define XML_GetCurrentLineNumber64 XML_GetCurrentLineNumber
#endif

enum {
    FILE_LIMIT = 64 << 20,
    DEPTH_LIMIT = 100
};

struct reading {
    XML_Parser parser;
    struct tutti_error *error;
    unsigned long line; /* of the error, or else of the root */
    int depth;
    bool is_nccl;
    bool tag_is_open; /* its closing bracket has not been written */
    FILE *plain;
    struct tutti_nccl_reader nccl;
};

static void write_escaped(FILE *file, const char *text, size_t length)
{
    for (size_t at = 0; at < length; at++) {
        const char *special = "<>&\"";
        const char *found = strchr(special, text[at]);
        if (found != NULL) {
            fputs((const char *[]){"&lt;", "&gt;", "&amp;", "&quot;"}[found - special], file);
        } else {
            fputc(text[at], file);
        }
    }
}

static void end_tag(struct reading *reading)
{
    fputs(reading->tag_is_open ? ">" : "", reading->plain);
    reading->tag_is_open = false;
}

static tutti_status open_element(struct reading *reading, const char *name, const char **attributes)
{
    if (reading->depth == 0) {
        reading->line = XML_GetCurrentLineNumber64(reading->parser);
        reading->is_nccl = strcmp(name, "system") == 0;
        if (!reading->is_nccl && strcmp(name, "topology") != 0) {
            return TUTTI_FAIL(reading->error, TUTTI_ERROR_ARGUMENT,
                              "the root element is <%.40s>, expected hwloc's <topology> or NCCL's "
                              "<system>",
                              name);
        }
    }
    if (++reading->depth > DEPTH_LIMIT) {
        return TUTTI_FAIL(reading->error, TUTTI_ERROR_ARGUMENT,
                          "elements are nested more than %d deep, which is the limit", DEPTH_LIMIT);
    }
    if (reading->is_nccl) {
        return tutti_nccl_reader_open(&reading->nccl, name, attributes, reading->error);
    }
    end_tag(reading);
    fprintf(reading->plain, "<%s", name);
    for (; attributes[0] != NULL; attributes += 2) {
        fprintf(reading->plain, " %s=\"", attributes[0]);
        write_escaped(reading->plain, attributes[1], strlen(attributes[1]));
        fputc('"', reading->plain);
    }
    reading->tag_is_open = true;
    return TUTTI_OK;
}

static void on_open(void *state, const char *name, const char **attributes)
{
    struct reading *reading = state;
    if (reading->error->status == TUTTI_OK && open_element(reading, name, attributes) != TUTTI_OK) {
        reading->line = XML_GetCurrentLineNumber64(reading->parser);
        XML_StopParser(reading->parser, XML_FALSE);
    }
}

static void on_close(void *state, const char *name)
{
    struct reading *reading = state;
    reading->depth--;
    if (reading->is_nccl) {
        tutti_nccl_reader_close(&reading->nccl, name);
    } else if (reading->tag_is_open) {
        fputs("/>", reading->plain);
    } else {
        fprintf(reading->plain, "</%s>", name);
    }
    reading->tag_is_open = false;
}

static void on_text(void *state, const char *text, int length)
{
    struct reading *reading = state;
    end_tag(reading);
    write_escaped(reading->plain, text, (size_t)length);
}

static tutti_status parse(struct reading *reading, FILE *file)
{
    char part[2048];
    size_t total = 0;
    XML_SetUserData(reading->parser, reading);
    XML_SetElementHandler(reading->parser, on_open, on_close);
    XML_SetCharacterDataHandler(reading->parser, on_text);
    for (bool last = false; !last;) {
        size_t length = fread(part, 1, sizeof part, file);
        last = length < sizeof part;
        total += length;
        if (ferror(file)) {
            return TUTTI_FAIL_ERRNO(reading->error, "reading it");
        }
        if (total > FILE_LIMIT) {
            return TUTTI_FAIL(reading->error, TUTTI_ERROR_ARGUMENT,
                              "the file is longer than %d MiB, which is the limit",
                              FILE_LIMIT >> 20);
        }
        if (XML_Parse(reading->parser, part, (int)length, last) != XML_STATUS_OK) {
            TUTTI_TRY(reading->error->status);
            reading->line = XML_GetCurrentLineNumber64(reading->parser);
            return TUTTI_FAIL(reading->error, TUTTI_ERROR_ARGUMENT, "bad XML: %s",
                              XML_ErrorString(XML_GetErrorCode(reading->parser)));
        }
    }
    return fflush(reading->plain) == 0 ? TUTTI_OK : TUTTI_FAIL_MEMORY(reading->error);
}

static tutti_status read_file(struct tutti_machine *machine, FILE *file, unsigned long *line,
                              bool *is_partial, struct tutti_error *error)
{
    struct reading *reading = calloc(1, sizeof *reading);
    char *plain = NULL;
    size_t plain_bytes;
    if (reading == NULL) {
        return TUTTI_FAIL_MEMORY(error);
    }
    error->status = TUTTI_OK;
    reading->error = error;
    reading->line = 1;
    reading->nccl.machine = machine;
    reading->parser = XML_ParserCreate(NULL);
    reading->plain = open_memstream(&plain, &plain_bytes);
    tutti_status status = reading->parser != NULL && reading->plain != NULL
                              ? parse(reading, file)
                              : TUTTI_FAIL_MEMORY(error);
    if (status == TUTTI_OK && !reading->is_nccl) {
        status = tutti_source_hwloc(machine, plain, error);
    }
    *line = reading->line;
    *is_partial = reading->is_nccl;
    if (reading->plain != NULL) {
        fclose(reading->plain);
    }
    XML_ParserFree(reading->parser);
    free(plain);
    free(reading);
    return status;
}

tutti_status tutti_source_file(struct tutti_machine *machine, const char *path, bool *is_partial,
                               struct tutti_error *error)
{
    unsigned long line = 1;
    FILE *file = fopen(path, "rbe");
    if (file == NULL) {
        return TUTTI_FAIL_ERRNO(error, "cannot open the topology file %s", path);
    }
    tutti_status status = read_file(machine, file, &line, is_partial, error);
    fclose(file);
    return status == TUTTI_OK ? TUTTI_OK : tutti_error_explain(error, "%s:%lu", path, line);
}

/* Expat salts its hash tables with this, which would be the one function that needs glibc 2.36. The
 * linker gives its calls to the one here. */
// NOLINTBEGIN(bugprone-reserved-identifier)
void __wrap_arc4random_buf(void *bytes, size_t count);

void __wrap_arc4random_buf(void *bytes, size_t count)
{
    struct tutti_error error;
    if (tutti_random(bytes, count, &error) != TUTTI_OK) {
        memset(bytes, 1, count);
    }
}
// NOLINTEND(bugprone-reserved-identifier)
