// Decodes source files, and quotes their lines.
#include "parse/source.h"

#include "base/text.h"

#include <string.h>

typedef enum { UTF8, UTF16_LITTLE, UTF16_BIG, WINDOWS_1252 } Encoding;

enum { BYTE_ORDER_MARK = 0xFEFF, REPLACEMENT = 0xFFFD, DOS_END_OF_FILE = 0x1A };

uint32_t source_next_character(const char **text) {
    uint32_t character = (unsigned char)*(*text)++;
    if (character < 0x80) return character;
    int more = character >= 0xF0 ? 3 : character >= 0xE0 ? 2 : 1;
    character &= 0x3FU >> more;
    while (more--) character = character << 6 | ((unsigned char)*(*text)++ & 0x3F);
    return character;
}

int source_encode_character(uint32_t character, char bytes[4]) {
    int count = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (int i = count - 1; i > 0; i--, character >>= 6) bytes[i] = (char)(0x80 | (character & 0x3F));
    bytes[0] = (char)(count == 1 ? character : 0xF00U >> count | character);
    return count;
}

static bool is_surrogate(uint32_t character) {
    return character >= 0xD800 && character < 0xE000;
}

static bool is_utf8(const char *text, const char *end) {
    while (text < end) {
        const char *start = text;
        unsigned char lead = (unsigned char)*text;
        int count = lead < 0x80 ? 1 : lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
        if (end - text < count) return false;
        uint32_t character = source_next_character(&text);
        char again[4];
        if (character > 0x10FFFF || is_surrogate(character)) return false;
        if (source_encode_character(character, again) != count || memcmp(again, start, (size_t)count) != 0)
            return false;
    }
    return true;
}

static Encoding encoding_of(const char *bytes, size_t length) {
    if (length >= 2 && length % 2 == 0) {
        if (!memcmp(bytes, "\xFF\xFE", 2) || (bytes[0] && !bytes[1])) return UTF16_LITTLE;
        if (!memcmp(bytes, "\xFE\xFF", 2) || (!bytes[0] && bytes[1])) return UTF16_BIG;
    }
    return is_utf8(bytes, bytes + length) ? UTF8 : WINDOWS_1252;
}

static uint32_t next_unit(const char **next, Encoding encoding) {
    uint32_t first = (unsigned char)*(*next)++, second = (unsigned char)*(*next)++;
    return encoding == UTF16_BIG ? first << 8 | second : second << 8 | first;
}

static uint32_t next_in_utf16(const char **next, const char *end, Encoding encoding) {
    uint32_t high = next_unit(next, encoding);
    if (!is_surrogate(high)) return high;
    const char *after = *next;
    uint32_t low = after < end ? next_unit(&after, encoding) : 0;
    if (high >= 0xDC00 || low < 0xDC00 || low >= 0xE000) return REPLACEMENT;
    *next = after;
    return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
}

static uint32_t next_in(Encoding encoding, const char **next, const char *end) {
    static const uint16_t FROM_0X80[32] = {
        0x20AC, 0xFFFD, 0x201A, 0x0192, 0x201E, 0x2026, 0x2020, 0x2021, 0x02C6, 0x2030, 0x0160,
        0x2039, 0x0152, 0xFFFD, 0x017D, 0xFFFD, 0xFFFD, 0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x02DC, 0x2122, 0x0161, 0x203A, 0x0153, 0xFFFD, 0x017E, 0x0178,
    };
    if (encoding == UTF8) return source_next_character(next);
    if (encoding != WINDOWS_1252) return next_in_utf16(next, end, encoding);
    uint32_t byte = (unsigned char)*(*next)++;
    return byte >= 0x80 && byte < 0xA0 ? FROM_0X80[byte - 0x80] : byte;
}

const char *source_decode(Context *context, const char *file, const char *bytes, size_t length) {
    if (length > SOURCE_LIMIT)
        fail(context, (Position){file, 0, 0}, "the file is larger than the limit of %d MiB", SOURCE_LIMIT >> 20);
    Encoding encoding = encoding_of(bytes, length);
    Text text = {.context = context};
    uint32_t previous = '\n';
    for (const char *next = bytes, *end = bytes + length; next < end;) {
        uint32_t character = next_in(encoding, &next, end);
        if (!character) fail(context, (Position){file, 0, 0}, "this is no text file: it contains a zero byte");
        if (character == BYTE_ORDER_MARK && (previous == '\n' || previous == '\r')) continue;
        if (character == DOS_END_OF_FILE && next == end) continue;
        char encoded[4];
        if (character != '\n' || previous != '\r')
            text_append(&text, encoded, (size_t)source_encode_character(character == '\r' ? '\n' : character, encoded));
        previous = character;
    }
    if (previous != '\n' && previous != '\r') text_add(&text, "\n");
    return text_string(&text);
}

const char *source_excerpt(Context *context, const char *source, int line, int column) {
    enum { BEFORE = 100, AFTER = 60 }; // how much of a very long line is shown
    for (int i = 1; i < line && *source; i++) source = strchr(source, '\n') + 1;
    if (line < 1 || !*source) return "";
    Text quote = {.context = context}, caret = {.context = context};
    for (int at = 1; *source != '\n' && at < (column > BEFORE ? column : BEFORE) + AFTER; at++) {
        const char *start = source;
        uint32_t character = source_next_character(&source);
        if (at < column - BEFORE) continue;
        bool is_control = character != '\t' && (character < ' ' || (character >= 0x7F && character < 0xA0));
        text_append(&quote, is_control ? "?" : start, is_control ? 1 : (size_t)(source - start));
        if (at < column) text_add(&caret, character == '\t' ? "\t" : " ");
    }
    if (column < 1) return format_string(context, "%s\n", text_string(&quote));
    return format_string(context, "%s\n%s^\n", text_string(&quote), text_string(&caret));
}
