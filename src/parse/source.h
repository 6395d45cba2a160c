// Source files as people save them, and the lines that messages quote.
#ifndef TILECC_PARSE_SOURCE_H
#define TILECC_PARSE_SOURCE_H

#include "base/context.h"

enum { SOURCE_LIMIT = 4 << 20 };

// The file's bytes as they are, with "\n" after every line and no byte-order mark. One marked as UTF-16 becomes UTF-8.
const char *source_decode(Context *context, const char *file, const char *bytes, size_t length);

// Whether the byte is a later one of a UTF-8 character, and so takes no column of its own.
static inline bool source_continues(char byte) {
    return (byte & 0xC0) == 0x80;
}

// That line of a decoded source and, if the column is known, a caret under it. Empty if there is no such line.
const char *source_excerpt(Context *context, const char *source, int line, int column);

#endif
