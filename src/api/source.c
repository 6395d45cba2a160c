// From .tile text to a function, and back.
#include "api/errors.h"

#include "ir/print.h"
#include "language/result.h"
#include "parse/parse.h"
#include "parse/source.h"

#include <string.h>

_Static_assert((int)SOURCE_LIMIT == (int)TILECC_SOURCE_LIMIT, "the header states the parser's limit");

typedef struct {
    const char *text;
    size_t length;
    tilecc_parse_options options;
    tilecc_builder *builder;
} Parsing;

static void parse(Context *context, void *data) {
    Parsing *parsing = data;
    const tilecc_parse_options *options = &parsing->options;
    Definition *definitions = NEW_ARRAY(context, Definition, options->definition_count);
    for (int i = 0; i < options->definition_count; i++)
        definitions[i] = (Definition){options->definitions[i].name, options->definitions[i].value};
    const char *file = options->file ? options->file : "<text>";
    const char *source = source_decode(context, file, parsing->text, parsing->length);
    parse_tile(context, &(ParseRequest){file, source, options->function, definitions, options->definition_count},
               &parsing->builder);
}

tilecc_function *tilecc_parse(const char *text, size_t length, const tilecc_parse_options *options,
                              tilecc_error *error) {
    Parsing parsing = {
        .text = text ? text : "", .length = length, .options = options ? *options : (tilecc_parse_options){0}};
    if (api_call(parse, &parsing, error)) return parsing.builder;
    if (parsing.builder) tilecc_builder_free(parsing.builder);
    return NULL;
}

typedef struct {
    const char *text;
    size_t length;
    int line, column;
    char *result;
} Quoting;

static void quote(Context *context, void *data) {
    Quoting *quoting = data;
    const char *source = source_decode(context, NULL, quoting->text, quoting->length);
    const char *excerpt = source_excerpt(context, source, quoting->line, quoting->column);
    quoting->result = api_give(context, excerpt, strlen(excerpt));
}

char *tilecc_quote(const char *text, size_t length, int line, int column) {
    Quoting quoting = {text ? text : "", length, line, column, NULL};
    api_call(quote, &quoting, NULL);
    return quoting.result;
}

typedef struct {
    tilecc_function *builder;
    char *result;
} Printing;

static void print_function(Context *context, void *data) {
    Printing *printing = data;
    const Function *function = printing->builder ? builder_function(printing->builder) : NULL;
    if (!function) fail_as(context, FAULT_VALUE, NOWHERE, "only a finished function can be printed");
    Ir ir = {.context = context};
    ir.is_unbounded = true;
    const char *text = function_text(&ir, function_clone(&ir, function, &(Assumptions){0}));
    printing->result = api_give(context, text, strlen(text));
}

char *tilecc_function_text(tilecc_function *function, tilecc_error *error) {
    Printing printing = {function, NULL};
    api_call(print_function, &printing, error);
    return printing.result;
}
