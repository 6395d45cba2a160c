// The grammar of statements.
#include "parse/grammar.h"

#include "base/text.h"

#include <string.h>

static void statement(Parser *parser, Node *block);

// ---- Simple statements ----

// NAME ("." NAME)*
static const char *dotted_name(Parser *parser) {
    Text path = {.context = parser->context};
    text_add(&path, expect_name(parser));
    while (accept(parser, ".")) text_printf(&path, ".%s", expect_name(parser));
    return text_string(&path);
}

static void add_import(Parser *parser, Node *block, Position at, const char *path, const char *name) {
    Node *node = node_new(parser, NODE_IMPORT, at);
    node->text = path;
    node->a = node_new(parser, NODE_NAME, at);
    node->a->text = intern(parser->context, parser->lexer.names, name, strlen(name));
    vec_push(parser->context, &block->items, node);
}

// "import" dotted_name ("as" NAME)?, between commas
static void import(Parser *parser, Node *block) {
    do {
        Position at = parser->token.at;
        const char *path = dotted_name(parser);
        const char *root = format_string(parser->context, "%.*s", (int)strcspn(path, "."), path);
        bool renamed = accept(parser, "as");
        add_import(parser, block, at, renamed ? path : root, renamed ? expect_name(parser) : root);
    } while (accept(parser, ","));
}

// "from" dotted_name "import" NAME ("as" NAME)?, between commas
static void import_from(Parser *parser, Node *block) {
    const char *module = dotted_name(parser);
    expect(parser, "import");
    if (sees(parser, "*")) fail(parser->context, parser->token.at, "list the names to import instead of *");
    bool bracketed = accept(parser, "(");
    do {
        Position at = parser->token.at;
        const char *name = expect_name(parser), *path = format_string(parser->context, "%s.%s", module, name);
        add_import(parser, block, at, path, accept(parser, "as") ? expect_name(parser) : name);
    } while (accept(parser, ",") && !sees(parser, ")"));
    if (bracketed) expect(parser, ")");
}

// A type given with a value says nothing that the value does not.
static Node *annotation(Parser *parser, Node *node, Node *first) {
    node->kind = NODE_ANNOTATION;
    node->a = first;
    node->b = expression(parser);
    if (first->kind != NODE_NAME) fail(parser->context, first->at, "only a name can be annotated");
    if (!accept(parser, "=")) return node;
    node->kind = NODE_ASSIGN;
    vec_push(parser->context, &node->items, first);
    node->a = expression_list(parser);
    return node;
}

// expression_list ("=" expression_list)* | target OPERATOR "=" expression_list | NAME ":" expression
static Node *assignment(Parser *parser) {
    Node *node = node_new(parser, NODE_EXPRESSION, parser->token.at);
    node->a = expression_list(parser);
    if (accept(parser, ":")) return annotation(parser, node, node->a);
    node->op = update_operator(parser);
    if (node->op >= 0) {
        check_target(parser, node->a);
        if (node->a->kind == NODE_TUPLE) fail(parser->context, node->at, "'%s' takes one target", parser->token.text);
        take(parser);
        node->kind = NODE_UPDATE;
        node->b = expression_list(parser);
        return node;
    }
    while (accept(parser, "=")) {
        check_target(parser, node->a);
        node->kind = NODE_ASSIGN;
        vec_push(parser->context, &node->items, node->a);
        node->a = expression_list(parser);
    }
    return node;
}

static Node *keyword_statement(Parser *parser, NodeKind kind) {
    Node *node = node_new(parser, kind, take(parser).at);
    if (kind == NODE_RETURN && starts_expression(parser)) node->a = expression_list(parser);
    if (kind == NODE_ASSERT || kind == NODE_RAISE) node->a = expression(parser);
    if (kind == NODE_ASSERT && accept(parser, ",")) node->b = expression(parser);
    return node;
}

static void refuse_unsupported(Parser *parser) {
    static const char *const KEYWORDS[] = {"class", "try", "del", "global", "nonlocal", "yield", "async", "await"};
    for (int i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (sees(parser, KEYWORDS[i]))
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
        if (!sees(parser, KEYWORDS[i].keyword)) continue;
        vec_push(parser->context, &block->items, keyword_statement(parser, KEYWORDS[i].kind));
        return;
    }
    if (accept(parser, "import"))
        import(parser, block);
    else if (accept(parser, "from"))
        import_from(parser, block);
    else if (starts_expression(parser))
        vec_push(parser->context, &block->items, assignment(parser));
    else if (!accept(parser, "pass"))
        expected(parser, "a statement");
}

static void end_line(Parser *parser) {
    if (parser->token.kind != TOKEN_NEWLINE) expected(parser, "the end of the line");
    take(parser);
}

// simple_statement (";" simple_statement)* ";"? NEWLINE
static void simple_statements(Parser *parser, Node *block) {
    do simple_statement(parser, block);
    while (accept(parser, ";") && parser->token.kind != TOKEN_NEWLINE);
    end_line(parser);
}

// ---- Compound statements ----

// ":" (simple_statements | NEWLINE INDENT statement+ DEDENT)
static Node *suite(Parser *parser) {
    expect(parser, ":");
    Node *block = node_new(parser, NODE_BLOCK, parser->token.at);
    descend(parser);
    if (parser->token.kind == TOKEN_NEWLINE) {
        take(parser);
        if (parser->token.kind != TOKEN_INDENT) expected(parser, "an indented block");
        take(parser);
        while (parser->token.kind != TOKEN_DEDENT) statement(parser, block);
        take(parser);
    } else {
        simple_statements(parser, block);
    }
    parser->depth--;
    return block;
}

// "if" expression suite ("elif" expression suite)* ("else" suite)?
static Node *if_statement(Parser *parser) {
    Node *node = node_new(parser, NODE_IF, take(parser).at);
    node->a = named_expression(parser);
    node->b = suite(parser);
    if (sees(parser, "elif")) {
        descend(parser);
        node->c = if_statement(parser);
        parser->depth--;
    } else if (accept(parser, "else")) {
        node->c = suite(parser);
    }
    return node;
}

// "for" target_list "in" expression_list suite | "while" expression suite
static Node *loop(Parser *parser) {
    Node *node = node_new(parser, sees(parser, "for") ? NODE_FOR : NODE_WHILE, parser->token.at);
    take(parser);
    if (node->kind == NODE_FOR) {
        node->a = target_list(parser);
        expect(parser, "in");
        node->b = expression_list(parser);
        node->c = suite(parser);
    } else {
        node->a = named_expression(parser);
        node->b = suite(parser);
    }
    if (sees(parser, "else")) fail(parser->context, parser->token.at, "a loop cannot have an 'else' in a .tile file");
    return node;
}

// "with" expression ("as" target)?, between commas, then suite
static Node *with_statement(Parser *parser) {
    Node *node = node_new(parser, NODE_WITH, take(parser).at);
    node->b = expression(parser);
    if (accept(parser, "as")) node->a = target(parser);
    descend(parser);
    node->c = sees(parser, ",") ? with_statement(parser) : suite(parser);
    parser->depth--;
    return node;
}

// Decorators are recognised by their last name, and their arguments are not evaluated.
static Role decorator(Parser *parser, Role role) {
    const Node *node = expression(parser);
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
    while (accept(parser, "@")) role = decorator(parser, role);
    Node *node = node_new(parser, NODE_DEF, parser->token.at);
    expect(parser, "def");
    node->op = role;
    node->text = expect_name(parser);
    expect(parser, "(");
    parameters(parser, node, ")");
    if (accept(parser, "->")) expression(parser);
    node->a = suite(parser);
    return node;
}

static void statement(Parser *parser, Node *block) {
    if (parser->token.kind == TOKEN_INDENT)
        fail(parser->context, parser->token.at, "this line is indented, but no block begins here");
    Node *node = NULL;
    if (sees(parser, "if"))
        node = if_statement(parser);
    else if (sees(parser, "for") || sees(parser, "while"))
        node = loop(parser);
    else if (sees(parser, "with"))
        node = with_statement(parser);
    else if (sees(parser, "def") || sees(parser, "@"))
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
    take(parser);
    return parser;
}

Node *parse_module(Context *context, Names *names, const char *file, const char *source) {
    Parser *parser = parser_new(context, names, file, source);
    Node *block = node_new(parser, NODE_BLOCK, parser->token.at);
    while (parser->token.kind != TOKEN_END) statement(parser, block);
    return block;
}

Node *parse_lone_expression(Context *context, Names *names, const char *file, const char *source) {
    Parser *parser = parser_new(context, names, file, source);
    Node *node = expression_list(parser);
    end_line(parser);
    if (parser->token.kind != TOKEN_END) expected(parser, "nothing more");
    return node;
}
