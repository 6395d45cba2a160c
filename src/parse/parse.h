// Reads a .tile file: the static subset of TileLang's Python syntax.
//
// The text becomes a syntax tree (lexer.c, grammar_*.c), which is then run as Python would run it (stage_*.c). Plain
// values are worked out on the spot; whatever depends on the running kernel becomes a call of the builder.
#ifndef TILECC_PARSE_PARSE_H
#define TILECC_PARSE_PARSE_H

#include "base/context.h"
#include "tilecc/builder.h"

// Gives a constant a value from outside: an expression, or a bare word that stands for itself.
typedef struct {
    const char *name, *value;
} Definition;

typedef struct {
    const char *file;
    const char *source;   // from source_decode
    const char *function; // which to build, or NULL if the file has just one
    const Definition *definitions;
    int definition_count;
} ParseRequest;

// Leaves a finished builder in *builder. After a failure it is for the caller to free, unless it is NULL. A definition
// or a function that the file has no use for is a FAULT_VALUE.
void parse_tile(Context *context, const ParseRequest *request, tilecc_builder **builder);

#endif
