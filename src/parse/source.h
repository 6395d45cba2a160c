// Source files as people save them, and the lines that messages quote.
#ifndef TILECC_PARSE_SOURCE_H
#define TILECC_PARSE_SOURCE_H

#include "base/context.h"

enum { SOURCE_LIMIT = 4 << 20 };

// The file as UTF-8 with "\n" after every line. Takes any line ending, a byte-order mark, UTF-16, and Windows-1252
// where the bytes are not UTF-8.
const char *source_decode(Context *context, const char *file, const char *bytes, size_t length);

// The code point at *text, which is valid UTF-8. Moves past it.
uint32_t source_next_character(const char **text);
int source_encode_character(uint32_t character, char bytes[4]);

// That line of a decoded source and, if the column is known, a caret under it. Empty if there is no such line.
const char *source_excerpt(Context *context, const char *source, int line, int column);

#endif
