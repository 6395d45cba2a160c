// What the two halves of the grammar share. Each rule is a function of its name, by recursive descent.
#ifndef TILECC_PARSE_GRAMMAR_H
#define TILECC_PARSE_GRAMMAR_H

#include "parse/syntax.h"

enum { PARAMETER_LIMIT = 1000 };

typedef struct {
    Context *context;
    Lexer lexer;
    Token token; // the next one
    int depth;
} Parser;

// ---- Tokens (grammar_expr.c) ----

Token take(Parser *parser);
bool sees(const Parser *parser, const char *symbol);
bool accept(Parser *parser, const char *symbol);
void expect(Parser *parser, const char *symbol);
const char *expect_name(Parser *parser);
_Noreturn void expected(Parser *parser, const char *what);
Node *node_new(Parser *parser, NodeKind kind, Position at);

// Counts a level of nesting, and fails past the limit. The caller restores parser->depth.
void descend(Parser *parser);

// ---- Rules (grammar_expr.c) ----

Node *expression(Parser *parser);
Node *named_expression(Parser *parser);
Node *expression_list(Parser *parser);
Node *target(Parser *parser);
Node *target_list(Parser *parser);
void parameters(Parser *parser, Node *function, const char *closing);
bool starts_expression(const Parser *parser);
void check_target(Parser *parser, const Node *node);

// The builder's operator for a token such as "+=", or -1.
int update_operator(const Parser *parser);

#endif
