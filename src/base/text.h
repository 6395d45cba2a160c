// Strings built in a Context.
#ifndef TILECC_BASE_TEXT_H
#define TILECC_BASE_TEXT_H

#include "base/context.h"

#include <stdarg.h>

// Start one as `Text text = {.context = context}`.
typedef struct {
    Context *context;
    char *data;
    size_t length, capacity;
} Text;

void text_append(Text *text, const char *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprintf(Text *text, const char *format, va_list arguments);

// The text so far, terminated and never NULL.
const char *text_string(const Text *text);

const char *format_string(Context *context, const char *format, ...) PRINTF_LIKE(2);
const char *copy_string(Context *context, const char *string);

bool starts_with(const char *text, const char *prefix);

#endif
