/* HTML and SVG elements. All text that comes from the machine must go through these functions,
 * which escape it. They keep no state. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* Writes <tag>text</tag>. The tag may have attributes, as in "td class=x". */
TUTTI_PRINTF(3) void markup_element(FILE *file, const char *tag, const char *format, ...);

/* Writes an SVG <text> element. */
TUTTI_PRINTF(5)
void markup_label(FILE *file, const char *class, double x, double y, const char *format, ...);

void markup_line(FILE *file, const char *class, double x1, double y1, double x2, double y2);

/* Formats a size, as in "64K", and returns `text`. */
const char *markup_size(size_t bytes, char text[16]);
