// The grammar of expressions, with Python's operators and precedence.
#include "parse/grammar.h"

#include "base/text.h"
#include "tilecc/builder.h"

#include <string.h>

// ---- Tokens ----

Token parser_take(Parser *parser) {
    Token token = parser->token;
    parser->token = lexer_next(&parser->lexer);
    return token;
}

bool parser_sees(const Parser *parser, const char *symbol) {
    return parser->token.kind == TOKEN_SYMBOL && !strcmp(parser->token.text, symbol);
}

bool parser_accept(Parser *parser, const char *symbol) {
    bool seen = parser_sees(parser, symbol);
    if (seen) parser_take(parser);
    return seen;
}

void parser_expected(Parser *parser, const char *what) {
    static const char *const FOUND[] = {
        [TOKEN_END] = "the end of the file",
        [TOKEN_NEWLINE] = "the end of the line",
        [TOKEN_INDENT] = "an indented line",
        [TOKEN_DEDENT] = "the end of the block",
        [TOKEN_INT] = "a number",
        [TOKEN_FLOAT] = "a number",
        [TOKEN_STRING] = "a string",
        [TOKEN_FORMAT_STRING] = "a string",
    };
    const Token *token = &parser->token;
    const char *found = FOUND[token->kind] ? FOUND[token->kind] : format_string(parser->context, "'%s'", token->text);
    if (parser->lexer.bracket_count) {
        const Token *open = &parser->lexer.brackets[parser->lexer.bracket_count - 1];
        if (open->at.line != token->at.line)
            fail(parser->context, token->at, "expected %s, found %s; the '%s' on line %d is still open", what, found,
                 open->text, open->at.line);
    }
    fail(parser->context, token->at, "expected %s, found %s", what, found);
}

void parser_expect(Parser *parser, const char *symbol) {
    if (!parser_accept(parser, symbol)) parser_expected(parser, format_string(parser->context, "'%s'", symbol));
}

const char *parser_expect_name(Parser *parser) {
    if (parser->token.kind != TOKEN_NAME) parser_expected(parser, "a name");
    return parser_take(parser).text;
}

Node *parser_node(Parser *parser, NodeKind kind, Position at) {
    Node *node = NEW(parser->context, Node);
    node->kind = kind;
    node->at = at;
    return node;
}

static Node *node_around(Parser *parser, NodeKind kind, Node *first) {
    Node *node = parser_node(parser, kind, first->at);
    node->a = first;
    return node;
}

void parser_descend(Parser *parser) {
    if (++parser->depth > NESTING_LIMIT)
        fail(parser->context, parser->token.at, "this is nested deeper than the limit of %d", NESTING_LIMIT);
}

bool parser_starts_expression(const Parser *parser) {
    static const char *const STARTS[] = {"(",   "[",   "{",      "-",    "+",     "~",   "*",
                                         "...", "not", "lambda", "True", "False", "None"};
    for (int i = 0; i < COUNT_OF(STARTS); i++)
        if (parser_sees(parser, STARTS[i])) return true;
    return parser->token.kind >= TOKEN_NAME && parser->token.kind != TOKEN_SYMBOL;
}

// ---- Operators ----

enum { LOGIC_OR, LOGIC_AND, LOGIC_NOT, COMPARE, BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, UNARY, POWER };

typedef struct {
    const char *symbol;
    int level;
    tilecc_binary_operator op;
} Operator;

static const Operator OPERATORS[] = {
    {"or", LOGIC_OR, TILECC_OR},
    {"and", LOGIC_AND, TILECC_AND},
    {"==", COMPARE, TILECC_EQUAL},
    {"!=", COMPARE, TILECC_NOT_EQUAL},
    {"<", COMPARE, TILECC_LESS},
    {"<=", COMPARE, TILECC_LESS_EQUAL},
    {">", COMPARE, TILECC_GREATER},
    {">=", COMPARE, TILECC_GREATER_EQUAL},
    {"is", COMPARE, TILECC_IS},
    {"in", COMPARE, TILECC_IN},
    {"not", COMPARE, TILECC_IN},
    {"|", BIT_OR, TILECC_BIT_OR},
    {"^", BIT_XOR, TILECC_BIT_XOR},
    {"&", BIT_AND, TILECC_BIT_AND},
    {"<<", SHIFT, TILECC_SHIFT_LEFT},
    {">>", SHIFT, TILECC_SHIFT_RIGHT},
    {"+", SUM, TILECC_ADD},
    {"-", SUM, TILECC_SUBTRACT},
    {"*", PRODUCT, TILECC_MULTIPLY},
    {"/", PRODUCT, TILECC_DIVIDE},
    {"//", PRODUCT, TILECC_FLOOR_DIVIDE},
    {"%", PRODUCT, TILECC_MODULO},
    {"**", POWER, TILECC_POWER},
};

static const Operator *next_operator(const Parser *parser) {
    for (int i = 0; i < COUNT_OF(OPERATORS); i++)
        if (parser_sees(parser, OPERATORS[i].symbol)) return &OPERATORS[i];
    return NULL;
}

int parser_update_operator(const Parser *parser) {
    for (const Operator *row = OPERATORS; row < OPERATORS + COUNT_OF(OPERATORS); row++) {
        size_t length = strlen(row->symbol);
        const char *text = parser->token.kind == TOKEN_SYMBOL ? parser->token.text : "";
        if (row->level > COMPARE && !strncmp(text, row->symbol, length) && !strcmp(text + length, "=")) return row->op;
    }
    return -1;
}

static Node *operation(Parser *parser, int level);

// ---- Displays ----

typedef Node *Rule(Parser *parser);

static Node *starred(Parser *parser, Rule *rule) {
    if (!parser_sees(parser, "*")) return rule(parser);
    Node *star = parser_node(parser, NODE_STAR, parser_take(parser).at);
    star->a = operation(parser, BIT_OR);
    return star;
}

// first ("," rule)* ","?   A comma makes a tuple.
static Node *list_after(Parser *parser, Node *first, Rule *rule, bool always_tuple) {
    if (!always_tuple && !parser_sees(parser, ",")) return first;
    Node *tuple = parser_node(parser, NODE_TUPLE, first->at);
    vec_push(parser->context, &tuple->items, first);
    while (parser_accept(parser, ",") && parser_starts_expression(parser))
        vec_push(parser->context, &tuple->items, starred(parser, rule));
    return tuple;
}

// ("for" target_list "in" operation | "if" operation)+
static Node *comprehension(Parser *parser, Node *element, Node *value) {
    Node *node = node_around(parser, NODE_COMPREHENSION, element);
    node->b = value;
    while (parser_sees(parser, "for") || parser_sees(parser, "if")) {
        Node *clause = parser_node(parser, parser_sees(parser, "for") ? NODE_FOR : NODE_IF, parser->token.at);
        parser_take(parser);
        clause->a = clause->kind == NODE_FOR ? parse_target_list(parser) : operation(parser, LOGIC_OR);
        if (clause->kind == NODE_FOR) parser_expect(parser, "in");
        if (clause->kind == NODE_FOR) clause->b = operation(parser, LOGIC_OR);
        vec_push(parser->context, &node->items, clause);
    }
    return node;
}

static Node *dictionary_after(Parser *parser, Node *key) {
    Node *dictionary = parser_node(parser, NODE_DICT, key->at);
    for (;; key = parse_expression(parser)) {
        parser_expect(parser, ":");
        Node *value = parse_expression(parser);
        if (!dictionary->items.count && parser_sees(parser, "for")) return comprehension(parser, key, value);
        vec_push(parser->context, &dictionary->items, key);
        vec_push(parser->context, &dictionary->items, value);
        if (!parser_accept(parser, ",") || parser_sees(parser, "}")) return dictionary;
    }
}

static void close_list(Parser *parser, const char *closing) {
    if (!parser_accept(parser, closing))
        parser_expected(parser, format_string(parser->context, "',' or '%s'", closing));
}

// "(" ... ")" | "[" ... "]" | "{" ... "}"
static Node *display(Parser *parser, const char *closing) {
    Position at = parser_take(parser).at;
    Node *node = parser_sees(parser, closing) ? NULL : starred(parser, parse_named_expression);
    if (!node)
        node = parser_node(parser, *closing == '}' ? NODE_DICT : NODE_TUPLE, at);
    else if (*closing == '}' && parser_sees(parser, ":"))
        node = dictionary_after(parser, node);
    else if (parser_sees(parser, "for"))
        node = comprehension(parser, node, NULL);
    else
        node = list_after(parser, node, parse_named_expression, *closing != ')');
    close_list(parser, closing);
    if (*closing != ')') node->op = (unsigned char)*closing;
    if (node->kind == NODE_TUPLE || node->kind == NODE_DICT) node->at = at;
    return node;
}

// STRING+
static Node *strings(Parser *parser) {
    Node *node = parser_node(parser, NODE_STRING, parser->token.at);
    Text text = {.context = parser->context};
    while (parser->token.kind == TOKEN_STRING || parser->token.kind == TOKEN_FORMAT_STRING) {
        if (parser->token.kind == TOKEN_FORMAT_STRING) node->kind = NODE_FORMAT_STRING;
        text_add(&text, parser_take(parser).text);
    }
    node->text = text_string(&text);
    return node;
}

static Node *atom(Parser *parser) {
    Token token = parser->token;
    if (token.kind == TOKEN_STRING || token.kind == TOKEN_FORMAT_STRING) return strings(parser);
    if (parser_sees(parser, "(")) return display(parser, ")");
    if (parser_sees(parser, "[")) return display(parser, "]");
    if (parser_sees(parser, "{")) return display(parser, "}");
    Node *node = parser_node(parser, NODE_NONE, token.at);
    if (token.kind == TOKEN_NAME)
        *node = (Node){.kind = NODE_NAME, .at = token.at, .text = token.text};
    else if (token.kind == TOKEN_INT)
        *node = (Node){.kind = NODE_INT, .at = token.at, .integer = token.integer};
    else if (token.kind == TOKEN_FLOAT)
        *node = (Node){.kind = NODE_FLOAT, .at = token.at, .real = token.real};
    else if (parser_sees(parser, "True") || parser_sees(parser, "False"))
        *node = (Node){.kind = NODE_BOOL, .at = token.at, .integer = parser_sees(parser, "True")};
    else if (!parser_sees(parser, "None") && !parser_sees(parser, "..."))
        parser_expected(parser, "an expression");
    parser_take(parser);
    return node;
}

// ---- Calls and subscripts ----

// "**" expression | "*" expression | NAME "=" expression | expression comprehension?
static Node *argument(Parser *parser) {
    Node *keyword = NULL;
    if (parser_sees(parser, "**")) {
        keyword = parser_node(parser, NODE_KEYWORD, parser_take(parser).at);
    } else {
        Node *node = starred(parser, parse_named_expression);
        if (parser_sees(parser, "for")) return comprehension(parser, node, NULL);
        if (node->kind != NODE_NAME || !parser_accept(parser, "=")) return node;
        keyword = parser_node(parser, NODE_KEYWORD, node->at);
        keyword->text = node->text;
    }
    keyword->a = parse_expression(parser);
    return keyword;
}

static void arguments(Parser *parser, Node *call) {
    while (!parser_sees(parser, ")")) {
        Node *next = argument(parser);
        if (call->items.count && vec_last(call->items)->kind == NODE_KEYWORD && next->kind != NODE_KEYWORD)
            fail(parser->context, next->at, "a positional argument cannot follow a keyword argument");
        vec_push(parser->context, &call->items, next);
        if (!parser_accept(parser, ",")) break;
    }
    close_list(parser, ")");
}

// expression | expression? ":" expression? (":" expression?)?
static Node *slice(Parser *parser) {
    Position at = parser->token.at;
    Node *start = parser_sees(parser, ":") ? NULL : starred(parser, parse_named_expression);
    if (!parser_accept(parser, ":")) return start;
    Node *node = parser_node(parser, NODE_SLICE, at);
    node->a = start;
    if (parser_starts_expression(parser)) node->b = parse_expression(parser);
    if (parser_accept(parser, ":") && parser_starts_expression(parser)) node->c = parse_expression(parser);
    return node;
}

static Node *subscript(Parser *parser) {
    Node *index = slice(parser);
    if (parser_sees(parser, ",") || index->kind == NODE_STAR) {
        Node *tuple = parser_node(parser, NODE_TUPLE, index->at);
        vec_push(parser->context, &tuple->items, index);
        while (parser_accept(parser, ",") && !parser_sees(parser, "]"))
            vec_push(parser->context, &tuple->items, slice(parser));
        index = tuple;
    }
    close_list(parser, "]");
    return index;
}

// atom ("." NAME | "(" arguments ")" | "[" subscript "]")*
static Node *primary(Parser *parser) {
    int depth = parser->depth;
    Node *node = atom(parser);
    for (int count = 0; parser_sees(parser, ".") || parser_sees(parser, "(") || parser_sees(parser, "["); count++) {
        if (count >= 2) parser_descend(parser); // T.name(...) counts as one level, like a bracket
        char opening = *parser_take(parser).text;
        node = node_around(parser, opening == '.' ? NODE_ATTRIBUTE : opening == '(' ? NODE_CALL : NODE_INDEX, node);
        if (opening == '.') node->text = parser_expect_name(parser);
        if (opening == '(') arguments(parser, node);
        if (opening == '[') node->b = subscript(parser);
    }
    parser->depth = depth;
    return node;
}

// ---- Operations ----

static Node *nested_operation(Parser *parser, int level) {
    parser_descend(parser);
    Node *node = operation(parser, level);
    parser->depth--;
    return node;
}

// ("not" | "-" | "+" | "~") operation | primary
static Node *prefixed(Parser *parser, int level) {
    static const char *const PREFIXES[] = {
        [TILECC_NEGATE] = "-", [TILECC_PLUS] = "+", [TILECC_INVERT] = "~", [TILECC_NOT] = "not"};
    for (int op = 0; op < COUNT_OF(PREFIXES); op++) {
        if (!parser_sees(parser, PREFIXES[op]) || (op == TILECC_NOT && level > LOGIC_NOT)) continue;
        Node *node = parser_node(parser, NODE_UNARY, parser_take(parser).at);
        node->op = op;
        node->a = nested_operation(parser, op == TILECC_NOT ? LOGIC_NOT : UNARY);
        return node;
    }
    return primary(parser);
}

static Node *link(Parser *parser, const Operator *row) {
    bool negated = parser_sees(parser, "not");
    Node *node = parser_node(parser, NODE_LINK, parser_take(parser).at);
    if (negated) parser_expect(parser, "in");
    node->op = row->op;
    node->integer = negated || (row->op == TILECC_IS && parser_accept(parser, "not"));
    node->a = row->level == POWER ? nested_operation(parser, UNARY) : operation(parser, row->level + 1);
    return node;
}

// The operators of at least that level. Those of one level make one flat node, so a long sum is not a deep tree.
static Node *operation(Parser *parser, int level) {
    Node *node = prefixed(parser, level);
    for (const Operator *row = next_operator(parser); row && row->level >= level;) {
        int shared = row->level;
        node = node_around(parser,
                           shared < COMPARE    ? NODE_LOGIC
                           : shared == COMPARE ? NODE_COMPARISON
                                               : NODE_CHAIN,
                           node);
        for (; row && row->level == shared; row = next_operator(parser))
            vec_push(parser->context, &node->items, link(parser, row));
    }
    return node;
}

// ("*" | "**")? NAME (":" expression)? ("=" expression)?, between commas, with "*" and "/" as markers
void parse_parameters(Parser *parser, Node *function, const char *closing) {
    bool after_star = false;
    while (!parser_sees(parser, closing)) {
        Node *parameter = parser_node(parser, NODE_PARAMETER, parser->token.at);
        parameter->op = parser_accept(parser, "**") ? 2 : parser_accept(parser, "*");
        parameter->integer = after_star;
        after_star |= parameter->op != 0;
        if (!parser_accept(parser, "/") && !(parameter->op == 1 && parser_sees(parser, ","))) {
            parameter->text = parser_expect_name(parser);
            vec_each (other, function->items)
                if ((*other)->text == parameter->text)
                    fail(parser->context, parameter->at, "there are two parameters named '%s'", parameter->text);
            if (function->items.count == PARAMETER_LIMIT)
                fail(parser->context, parameter->at, "a function may have at most %d parameters", PARAMETER_LIMIT);
            if (function->kind == NODE_DEF && parser_accept(parser, ":")) parameter->a = parse_expression(parser);
            if (parser_accept(parser, "=")) parameter->b = parse_expression(parser);
            vec_push(parser->context, &function->items, parameter);
        }
        if (!parser_accept(parser, ",")) break;
    }
    close_list(parser, closing);
}

// "lambda" parameters ":" expression | operation ("if" operation "else" expression)?
Node *parse_expression(Parser *parser) {
    parser_descend(parser);
    Node *node = parser_sees(parser, "lambda") ? parser_node(parser, NODE_LAMBDA, parser_take(parser).at)
                                               : operation(parser, LOGIC_OR);
    if (node->kind == NODE_LAMBDA && !node->a) {
        parse_parameters(parser, node, ":");
        node->a = parse_expression(parser);
    } else if (parser_sees(parser, "if")) {
        Node *choice = parser_node(parser, NODE_CONDITIONAL, parser_take(parser).at);
        choice->b = node;
        choice->a = operation(parser, LOGIC_OR);
        parser_expect(parser, "else");
        choice->c = parse_expression(parser);
        node = choice;
    }
    parser->depth--;
    return node;
}

// (NAME ":=")? expression
Node *parse_named_expression(Parser *parser) {
    Node *node = parse_expression(parser);
    if (node->kind != NODE_NAME || !parser_accept(parser, ":=")) return node;
    node->kind = NODE_NAMING;
    node->a = parse_expression(parser);
    return node;
}

Node *parse_expression_list(Parser *parser) {
    return list_after(parser, starred(parser, parse_expression), parse_expression, false);
}

void parser_check_target(Parser *parser, const Node *node) {
    if (node->kind == NODE_ATTRIBUTE) fail(parser->context, node->at, "an attribute cannot be assigned");
    if (node->kind != NODE_NAME && node->kind != NODE_INDEX && node->kind != NODE_TUPLE)
        fail(parser->context, node->at, "only a name, an element or a tuple of those can be assigned");
    vec_each (item, node->items) parser_check_target(parser, *item);
}

Node *parse_target(Parser *parser) {
    Node *node = nested_operation(parser, BIT_OR);
    parser_check_target(parser, node);
    return node;
}

Node *parse_target_list(Parser *parser) {
    return list_after(parser, parse_target(parser), parse_target, false);
}
