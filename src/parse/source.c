// Brings source files to one form, and quotes their lines.
#include "parse/source.h"

#include "base/text.h"

#include <iconv.h>
#include <string.h>

static const char MARK[] = "\xEF\xBB\xBF";

static char *from_utf16(Context *context, const char *file, const char *bytes, size_t *length) {
    size_t room = *length * 2;
    char *text = allocate(context, room), *in = (char *)bytes, *out = text;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) fail(context, (Position){file, 0, 0}, "this system cannot read UTF-16; use UTF-8");
    bool is_valid = iconv(converter, &in, length, &out, &room) != (size_t)-1;
    iconv_close(converter);
    if (!is_valid)
        fail(context, (Position){file, 0, 0}, "the file is marked as UTF-16, but is cut short or is not that");
    *length = (size_t)(out - text);
    return text;
}

const char *source_decode(Context *context, const char *file, const char *bytes, size_t length) {
    if (length > SOURCE_LIMIT)
        fail(context, (Position){file, 0, 0}, "the file is larger than the limit of %d MiB", SOURCE_LIMIT >> 20);
    if (length >= 2 && (!memcmp(bytes, "\xFF\xFE", 2) || !memcmp(bytes, "\xFE\xFF", 2)))
        bytes = from_utf16(context, file, bytes, &length);
    if (memchr(bytes, 0, length))
        fail(context, (Position){file, 0, 0},
             "the file has a zero byte, so it is no text, or is UTF-16 without its mark");
    char *text = allocate(context, length + 2), *end = text;
    for (size_t i = 0; i < length; i++) {
        if ((end == text || end[-1] == '\n') && length - i >= strlen(MARK) && !memcmp(bytes + i, MARK, strlen(MARK)))
            i += strlen(MARK) - 1;
        else if (bytes[i] != '\n' || !i || bytes[i - 1] != '\r')
            *end++ = (char)(bytes[i] == '\r' ? '\n' : bytes[i]);
    }
    if (end > text && end[-1] != '\n') *end = '\n';
    return text;
}

// Those of ASCII but the tab, and UTF-8's next 32, which terminals also obey.
static bool is_control(const char *text) {
    unsigned char first = (unsigned char)text[0];
    return (first < ' ' && first != '\t') || first == 0x7F || (first == 0xC2 && (text[1] & 0xE0) == 0x80);
}

const char *source_excerpt(Context *context, const char *source, int line, int column) {
    enum { BEFORE = 100, AFTER = 60 }; // how much of a very long line is shown
    for (int i = 1; i < line && *source; i++) source = strchr(source, '\n') + 1;
    if (line < 1 || !*source) return "";
    Text quote = {.context = context}, caret = {.context = context};
    for (int at = 1; *source != '\n' && at < (column > BEFORE ? column : BEFORE) + AFTER; at++) {
        const char *start = source++;
        while (source_continues(*source)) source++;
        if (at < column - BEFORE) continue;
        text_append(&quote, is_control(start) ? "?" : start, is_control(start) ? 1 : (size_t)(source - start));
        if (at < column) text_add(&caret, *start == '\t' ? "\t" : " ");
    }
    if (column < 1) return format_string(context, "%s\n", text_string(&quote));
    return format_string(context, "%s\n%s^\n", text_string(&quote), text_string(&caret));
}
