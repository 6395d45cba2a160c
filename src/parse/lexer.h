// Cuts decoded source into Python's tokens, one at a time.
#ifndef TILECC_PARSE_LEXER_H
#define TILECC_PARSE_LEXER_H

#include "base/map.h"

// Of brackets, of indentation, and of expressions within expressions.
enum { NESTING_LIMIT = 200 };

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE,
    TOKEN_INDENT,
    TOKEN_DEDENT,
    TOKEN_NAME,
    TOKEN_SYMBOL, // punctuation and keywords
    TOKEN_INT,
    TOKEN_FLOAT,
    TOKEN_STRING,
    TOKEN_FORMAT_STRING, // its braces are left as they are
} TokenKind;

typedef struct {
    TokenKind kind;
    Position at;
    const char *text; // a name is interned; a string has its escapes resolved
    uint64_t integer;
    double real;
} Token;

// Equal names become equal pointers. A zeroed table is empty.
typedef struct {
    Map by_hash;
} Names;

const char *names_intern(Context *context, Names *names, const char *text, size_t length);

// How far a line is indented if a tab is eight columns wide, and if it is one.
typedef struct {
    int wide, narrow;
} Indent;

// Start one with its first four fields set, on a source from source_decode.
typedef struct {
    Context *context;
    Names *names;
    const char *next;
    Position at;
    bool within_line;
    Indent indents[NESTING_LIMIT + 1];
    int indent_count, dedents;
    Token brackets[NESTING_LIMIT];
    int bracket_count;
} Lexer;

Token lexer_next(Lexer *lexer);

#endif
