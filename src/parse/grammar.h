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

Token parser_take(Parser *parser);
bool parser_sees(const Parser *parser, const char *symbol);
bool parser_accept(Parser *parser, const char *symbol);
void parser_expect(Parser *parser, const char *symbol);
const char *parser_expect_name(Parser *parser);
_Noreturn void parser_expected(Parser *parser, const char *what);
Node *parser_node(Parser *parser, NodeKind kind, Position at);

// Counts a level of nesting, and fails past the limit. The caller restores parser->depth.
void parser_descend(Parser *parser);

// ---- Rules (grammar_expr.c) ----

Node *parse_expression(Parser *parser);
Node *parse_named_expression(Parser *parser);
Node *parse_expression_list(Parser *parser);
Node *parse_target(Parser *parser);
Node *parse_target_list(Parser *parser);
void parse_parameters(Parser *parser, Node *function, const char *closing);
bool parser_starts_expression(const Parser *parser);
void parser_check_target(Parser *parser, const Node *node);

// The builder's operator for a token such as "+=", or -1.
int parser_update_operator(const Parser *parser);

#endif
