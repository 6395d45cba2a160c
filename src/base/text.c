// Strings built in a Context.
#include "base/text.h"

#include <stdio.h>
#include <string.h>

static void reserve(Text *text, size_t more) {
    if (text->length + more < text->capacity) return;
    size_t capacity = 2 * (text->length + more) + 16;
    char *data = allocate(text->context, capacity);
    if (text->length) memcpy(data, text->data, text->length);
    text->data = data;
    text->capacity = capacity;
}

void text_append(Text *text, const char *bytes, size_t length) {
    reserve(text, length);
    memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void text_add(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list arguments) {
    reserve(text, 0);
    va_list attempt;
    va_copy(attempt, arguments);
    size_t room = text->capacity - text->length;
    size_t needed = (size_t)vsnprintf(text->data + text->length, room, format, attempt);
    va_end(attempt);
    if (needed >= room) {
        reserve(text, needed);
        vsnprintf(text->data + text->length, needed + 1, format, arguments);
    }
    text->length += needed;
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) {
    return text->data ? text->data : "";
}

const char *format_string(Context *context, const char *format, ...) {
    Text text = {.context = context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    return text_string(&text);
}

const char *copy_string(Context *context, const char *string) {
    return duplicate(context, string, strlen(string) + 1);
}

bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}
