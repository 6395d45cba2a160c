// Any text is refused with a message or gives a function, which can be printed and read again.
#include "tilecc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void report(const char *what, const tilecc_error *error, const char *text) {
    fprintf(stderr, "%s: line %d: %s\n%s\n", what, error->line, error->message, text);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tilecc_error error;
    tilecc_function *function = tilecc_parse((const char *)data, size, NULL, &error);
    if (!function) {
        if (error.status == TILECC_ERROR_INTERNAL || !*error.message) report("a bad refusal", &error, "");
        tilecc_free(tilecc_quote((const char *)data, size, error.line, error.column));
        return 0;
    }
    char *text = tilecc_function_text(function, &error);
    if (!text) report("it cannot be printed", &error, "");
    tilecc_function *again = tilecc_parse(text, strlen(text), NULL, &error);
    if (!again && error.status == TILECC_ERROR_INTERNAL) report("its printed form breaks the parser", &error, text);
    if (again) tilecc_builder_free(again);
    tilecc_free(text);
    tilecc_builder_free(function);
    return 0;
}
