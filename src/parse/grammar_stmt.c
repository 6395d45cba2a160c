// The grammar of statements.
#include "parse/grammar.h"

#include "base/text.h"

#include <string.h>

static void statement(Parser *parser, Node *block);

// ---- Simple statements ----

// NAME ("." NAME)*
static const char *dotted_name(Parser *parser) {
    Text path = {.context = parser->context};
    text_add(&path, parser_expect_name(parser));
    while (parser_accept(parser, ".")) text_printf(&path, ".%s", parser_expect_name(parser));
    return text_string(&path);
}

static void add_import(Parser *parser, Node *block, Position at, const char *path, const char *name) {
    Node *node = parser_node(parser, NODE_IMPORT, at);
    node->text = path;
    node->a = parser_node(parser, NODE_NAME, at);
    node->a->text = names_intern(parser->context, parser->lexer.names, name, strlen(name));
    vec_push(parser->context, &block->items, node);
}

// "import" dotted_name ("as" NAME)?, between commas
static void import(Parser *parser, Node *block) {
    do {
        Position at = parser->token.at;
        const char *path = dotted_name(parser);
        const char *root = format_string(parser->context, "%.*s", (int)strcspn(path, "."), path);
        bool renamed = parser_accept(parser, "as");
        add_import(parser, block, at, renamed ? path : root, renamed ? parser_expect_name(parser) : root);
    } while (parser_accept(parser, ","));
}

// "from" dotted_name "import" NAME ("as" NAME)?, between commas
static void import_from(Parser *parser, Node *block) {
    const char *module = dotted_name(parser);
    parser_expect(parser, "import");
    if (parser_sees(parser, "*")) fail(parser->context, parser->token.at, "list the names to import instead of *");
    bool bracketed = parser_accept(parser, "(");
    do {
        Position at = parser->token.at;
        const char *name = parser_expect_name(parser), *path = format_string(parser->context, "%s.%s", module, name);
        add_import(parser, block, at, path, parser_accept(parser, "as") ? parser_expect_name(parser) : name);
    } while (parser_accept(parser, ",") && !parser_sees(parser, ")"));
    if (bracketed) parser_expect(parser, ")");
}

// A type given with a value says nothing that the value does not.
static Node *annotation(Parser *parser, Node *node, Node *first) {
    node->kind = NODE_ANNOTATION;
    node->a = first;
    node->b = parse_expression(parser);
    if (first->kind != NODE_NAME) fail(parser->context, first->at, "only a name can be annotated");
    if (!parser_accept(parser, "=")) return node;
    node->kind = NODE_ASSIGN;
    vec_push(parser->context, &node->items, first);
    node->a = parse_expression_list(parser);
    return node;
}

// expression_list ("=" expression_list)* | target OPERATOR "=" expression_list | NAME ":" expression
static Node *assignment(Parser *parser) {
    Node *node = parser_node(parser, NODE_EXPRESSION, parser->token.at);
    node->a = parse_expression_list(parser);
    if (parser_accept(parser, ":")) return annotation(parser, node, node->a);
    node->op = parser_update_operator(parser);
    if (node->op >= 0) {
        parser_check_target(parser, node->a);
        if (node->a->kind == NODE_TUPLE) fail(parser->context, node->at, "'%s' takes one target", parser->token.text);
        parser_take(parser);
        node->kind = NODE_UPDATE;
        node->b = parse_expression_list(parser);
        return node;
    }
    while (parser_accept(parser, "=")) {
        parser_check_target(parser, node->a);
        node->kind = NODE_ASSIGN;
        vec_push(parser->context, &node->items, node->a);
        node->a = parse_expression_list(parser);
    }
    return node;
}

static Node *keyword_statement(Parser *parser, NodeKind kind) {
    Node *node = parser_node(parser, kind, parser_take(parser).at);
    if (kind == NODE_RETURN && parser_starts_expression(parser)) node->a = parse_expression_list(parser);
    if (kind == NODE_ASSERT || kind == NODE_RAISE) node->a = parse_expression(parser);
    if (kind == NODE_ASSERT && parser_accept(parser, ",")) node->b = parse_expression(parser);
    return node;
}

static void refuse_unsupported(Parser *parser) {
    static const char *const KEYWORDS[] = {"class", "try", "del", "global", "nonlocal", "yield", "async", "await"};
    for (int i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (parser_sees(parser, KEYWORDS[i]))
            fail(parser->context, parser->token.at,
                 "'%s' cannot be used in a .tile file; the Python package runs all of Python", KEYWORDS[i]);
}

static void simple_statement(Parser *parser, Node *block) {
    static const struct {
        const char *keyword;
        NodeKind kind;
    } KEYWORDS[] = {{"return", NODE_RETURN},
                    {"break", NODE_BREAK},
                    {"continue", NODE_CONTINUE},
                    {"assert", NODE_ASSERT},
                    {"raise", NODE_RAISE}};
    refuse_unsupported(parser);
    for (int i = 0; i < COUNT_OF(KEYWORDS); i++) {
        if (!parser_sees(parser, KEYWORDS[i].keyword)) continue;
        vec_push(parser->context, &block->items, keyword_statement(parser, KEYWORDS[i].kind));
        return;
    }
    if (parser_accept(parser, "import"))
        import(parser, block);
    else if (parser_accept(parser, "from"))
        import_from(parser, block);
    else if (parser_starts_expression(parser))
        vec_push(parser->context, &block->items, assignment(parser));
    else if (!parser_accept(parser, "pass"))
        parser_expected(parser, "a statement");
}

static void end_line(Parser *parser) {
    if (parser->token.kind != TOKEN_NEWLINE) parser_expected(parser, "the end of the line");
    parser_take(parser);
}

// simple_statement (";" simple_statement)* ";"? NEWLINE
static void simple_statements(Parser *parser, Node *block) {
    do simple_statement(parser, block);
    while (parser_accept(parser, ";") && parser->token.kind != TOKEN_NEWLINE);
    end_line(parser);
}

// ---- Compound statements ----

// ":" (simple_statements | NEWLINE INDENT statement+ DEDENT)
static Node *suite(Parser *parser) {
    parser_expect(parser, ":");
    Node *block = parser_node(parser, NODE_BLOCK, parser->token.at);
    parser_descend(parser);
    if (parser->token.kind == TOKEN_NEWLINE) {
        parser_take(parser);
        if (parser->token.kind != TOKEN_INDENT) parser_expected(parser, "an indented block");
        parser_take(parser);
        while (parser->token.kind != TOKEN_DEDENT) statement(parser, block);
        parser_take(parser);
    } else {
        simple_statements(parser, block);
    }
    parser->depth--;
    return block;
}

// "if" expression suite ("elif" expression suite)* ("else" suite)?
static Node *if_statement(Parser *parser) {
    Node *node = parser_node(parser, NODE_IF, parser_take(parser).at);
    node->a = parse_named_expression(parser);
    node->b = suite(parser);
    if (parser_sees(parser, "elif")) {
        parser_descend(parser);
        node->c = if_statement(parser);
        parser->depth--;
    } else if (parser_accept(parser, "else")) {
        node->c = suite(parser);
    }
    return node;
}

// "for" target_list "in" expression_list suite | "while" expression suite
static Node *loop(Parser *parser) {
    Node *node = parser_node(parser, parser_sees(parser, "for") ? NODE_FOR : NODE_WHILE, parser->token.at);
    parser_take(parser);
    if (node->kind == NODE_FOR) {
        node->a = parse_target_list(parser);
        parser_expect(parser, "in");
        node->b = parse_expression_list(parser);
        node->c = suite(parser);
    } else {
        node->a = parse_named_expression(parser);
        node->b = suite(parser);
    }
    if (parser_sees(parser, "else"))
        fail(parser->context, parser->token.at, "a loop cannot have an 'else' in a .tile file");
    return node;
}

// "with" expression ("as" target)?, between commas, then suite
static Node *with_statement(Parser *parser) {
    Node *node = parser_node(parser, NODE_WITH, parser_take(parser).at);
    node->b = parse_expression(parser);
    if (parser_accept(parser, "as")) node->a = parse_target(parser);
    parser_descend(parser);
    node->c = parser_sees(parser, ",") ? with_statement(parser) : suite(parser);
    parser->depth--;
    return node;
}

// Decorators are recognised by their last name, and their arguments are not evaluated.
static Role decorator(Parser *parser, Role role, Node **call) {
    Node *node = parse_expression(parser);
    if (node->kind == NODE_CALL && node->items.count) *call = node;
    if (node->kind == NODE_CALL) node = node->a;
    const char *name = node->kind == NODE_NAME || node->kind == NODE_ATTRIBUTE ? node->text : "";
    end_line(parser);
    if (!strcmp(name, "prim_func")) return ROLE_PRIM_FUNC;
    if (!strcmp(name, "macro")) return ROLE_MACRO;
    if (!strcmp(name, "jit")) return role == ROLE_PRIM_FUNC ? role : ROLE_JIT;
    fail(parser->context, node->at, "a .tile file's decorators are @T.prim_func, @T.macro and @tilecc.jit");
}

// ("@" decorator)* "def" NAME "(" parameters ")" ("->" expression)? suite
static Node *definition(Parser *parser) {
    Role role = ROLE_HELPER;
    Node *call = NULL;
    while (parser_accept(parser, "@")) role = decorator(parser, role, &call);
    Node *node = parser_node(parser, NODE_DEF, parser->token.at);
    parser_expect(parser, "def");
    node->op = role;
    node->b = call;
    node->text = parser_expect_name(parser);
    parser_expect(parser, "(");
    parse_parameters(parser, node, ")");
    if (parser_accept(parser, "->")) parse_expression(parser);
    node->a = suite(parser);
    return node;
}

static void statement(Parser *parser, Node *block) {
    if (parser->token.kind == TOKEN_INDENT)
        fail(parser->context, parser->token.at, "this line is indented, but no block begins here");
    Node *node = NULL;
    if (parser_sees(parser, "if"))
        node = if_statement(parser);
    else if (parser_sees(parser, "for") || parser_sees(parser, "while"))
        node = loop(parser);
    else if (parser_sees(parser, "with"))
        node = with_statement(parser);
    else if (parser_sees(parser, "def") || parser_sees(parser, "@"))
        node = definition(parser);
    else
        simple_statements(parser, block);
    if (node) vec_push(parser->context, &block->items, node);
}

static Parser *parser_new(Context *context, Names *names, const char *file, const char *source) {
    Parser *parser = NEW(context, Parser);
    parser->context = parser->lexer.context = context;
    parser->lexer.names = names;
    parser->lexer.next = source;
    parser->lexer.at = (Position){file, 1, 1};
    parser_take(parser);
    return parser;
}

Node *parse_module(Context *context, Names *names, const char *file, const char *source) {
    Parser *parser = parser_new(context, names, file, source);
    Node *block = parser_node(parser, NODE_BLOCK, parser->token.at);
    while (parser->token.kind != TOKEN_END) statement(parser, block);
    return block;
}

Node *parse_lone_expression(Context *context, Names *names, const char *file, const char *source) {
    Parser *parser = parser_new(context, names, file, source);
    Node *node = parse_expression_list(parser);
    end_line(parser);
    if (parser->token.kind != TOKEN_END) parser_expected(parser, "nothing more");
    return node;
}
