// The grammar of expressions, with Python's operators and precedence.
#include "parse/grammar.h"

#include "base/text.h"
#include "tilecc/builder.h"

#include <string.h>

// ---- Tokens ----

Token take(Parser *parser) {
    Token token = parser->token;
    parser->token = lexer_next(&parser->lexer);
    return token;
}

bool sees(const Parser *parser, const char *symbol) {
    return parser->token.kind == TOKEN_SYMBOL && !strcmp(parser->token.text, symbol);
}

bool accept(Parser *parser, const char *symbol) {
    bool seen = sees(parser, symbol);
    if (seen) take(parser);
    return seen;
}

void expected(Parser *parser, const char *what) {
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

void expect(Parser *parser, const char *symbol) {
    if (!accept(parser, symbol)) expected(parser, format_string(parser->context, "'%s'", symbol));
}

const char *expect_name(Parser *parser) {
    if (parser->token.kind != TOKEN_NAME) expected(parser, "a name");
    return take(parser).text;
}

Node *node_new(Parser *parser, NodeKind kind, Position at) {
    Node *node = NEW(parser->context, Node);
    node->kind = kind;
    node->at = at;
    return node;
}

static Node *node_around(Parser *parser, NodeKind kind, Node *first) {
    Node *node = node_new(parser, kind, first->at);
    node->a = first;
    return node;
}

void descend(Parser *parser) {
    if (++parser->depth > NESTING_LIMIT)
        fail(parser->context, parser->token.at, "this is nested deeper than the limit of %d", NESTING_LIMIT);
}

bool starts_expression(const Parser *parser) {
    static const char *const STARTS[] = {"(",   "[",   "{",      "-",    "+",     "~",   "*",
                                         "...", "not", "lambda", "True", "False", "None"};
    for (int i = 0; i < COUNT_OF(STARTS); i++)
        if (sees(parser, STARTS[i])) return true;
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
        if (sees(parser, OPERATORS[i].symbol)) return &OPERATORS[i];
    return NULL;
}

int update_operator(const Parser *parser) {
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
    if (!sees(parser, "*")) return rule(parser);
    Node *star = node_new(parser, NODE_STAR, take(parser).at);
    star->a = operation(parser, BIT_OR);
    return star;
}

// first ("," rule)* ","?   A comma makes a tuple.
static Node *list_after(Parser *parser, Node *first, Rule *rule, bool always_tuple) {
    if (!always_tuple && !sees(parser, ",")) return first;
    Node *tuple = node_new(parser, NODE_TUPLE, first->at);
    vec_push(parser->context, &tuple->items, first);
    while (accept(parser, ",") && starts_expression(parser))
        vec_push(parser->context, &tuple->items, starred(parser, rule));
    return tuple;
}

// ("for" target_list "in" operation | "if" operation)+
static Node *comprehension(Parser *parser, Node *element, Node *value) {
    Node *node = node_around(parser, NODE_COMPREHENSION, element);
    node->b = value;
    while (sees(parser, "for") || sees(parser, "if")) {
        Node *clause = node_new(parser, sees(parser, "for") ? NODE_FOR : NODE_IF, parser->token.at);
        take(parser);
        clause->a = clause->kind == NODE_FOR ? target_list(parser) : operation(parser, LOGIC_OR);
        if (clause->kind == NODE_FOR) expect(parser, "in");
        if (clause->kind == NODE_FOR) clause->b = operation(parser, LOGIC_OR);
        vec_push(parser->context, &node->items, clause);
    }
    return node;
}

static Node *dictionary_after(Parser *parser, Node *key) {
    Node *dictionary = node_new(parser, NODE_DICT, key->at);
    for (;; key = expression(parser)) {
        expect(parser, ":");
        Node *value = expression(parser);
        if (!dictionary->items.count && sees(parser, "for")) return comprehension(parser, key, value);
        vec_push(parser->context, &dictionary->items, key);
        vec_push(parser->context, &dictionary->items, value);
        if (!accept(parser, ",") || sees(parser, "}")) return dictionary;
    }
}

static void close_list(Parser *parser, const char *closing) {
    if (!accept(parser, closing)) expected(parser, format_string(parser->context, "',' or '%s'", closing));
}

// "(" ... ")" | "[" ... "]" | "{" ... "}"
static Node *display(Parser *parser, const char *closing) {
    Position at = take(parser).at;
    if (accept(parser, closing)) return node_new(parser, *closing == '}' ? NODE_DICT : NODE_TUPLE, at);
    Node *node = starred(parser, named_expression);
    if (*closing == '}' && sees(parser, ":"))
        node = dictionary_after(parser, node);
    else if (sees(parser, "for"))
        node = comprehension(parser, node, NULL);
    else
        node = list_after(parser, node, named_expression, *closing != ')');
    close_list(parser, closing);
    if (node->kind == NODE_TUPLE || node->kind == NODE_DICT) node->at = at;
    return node;
}

// STRING+
static Node *strings(Parser *parser) {
    Node *node = node_new(parser, NODE_STRING, parser->token.at);
    Text text = {.context = parser->context};
    while (parser->token.kind == TOKEN_STRING || parser->token.kind == TOKEN_FORMAT_STRING) {
        if (parser->token.kind == TOKEN_FORMAT_STRING) node->kind = NODE_FORMAT_STRING;
        text_add(&text, take(parser).text);
    }
    node->text = text_string(&text);
    return node;
}

static Node *atom(Parser *parser) {
    Token token = parser->token;
    if (token.kind == TOKEN_STRING || token.kind == TOKEN_FORMAT_STRING) return strings(parser);
    if (sees(parser, "(")) return display(parser, ")");
    if (sees(parser, "[")) return display(parser, "]");
    if (sees(parser, "{")) return display(parser, "}");
    Node *node = node_new(parser, NODE_NONE, token.at);
    if (token.kind == TOKEN_NAME)
        *node = (Node){.kind = NODE_NAME, .at = token.at, .text = token.text};
    else if (token.kind == TOKEN_INT)
        *node = (Node){.kind = NODE_INT, .at = token.at, .integer = token.integer};
    else if (token.kind == TOKEN_FLOAT)
        *node = (Node){.kind = NODE_FLOAT, .at = token.at, .real = token.real};
    else if (sees(parser, "True") || sees(parser, "False"))
        *node = (Node){.kind = NODE_BOOL, .at = token.at, .integer = sees(parser, "True")};
    else if (!sees(parser, "None") && !sees(parser, "..."))
        expected(parser, "an expression");
    take(parser);
    return node;
}

// ---- Calls and subscripts ----

// "**" expression | "*" expression | NAME "=" expression | expression comprehension?
static Node *argument(Parser *parser) {
    Node *keyword = NULL;
    if (sees(parser, "**")) {
        keyword = node_new(parser, NODE_KEYWORD, take(parser).at);
    } else {
        Node *node = starred(parser, named_expression);
        if (sees(parser, "for")) return comprehension(parser, node, NULL);
        if (node->kind != NODE_NAME || !accept(parser, "=")) return node;
        keyword = node_new(parser, NODE_KEYWORD, node->at);
        keyword->text = node->text;
    }
    keyword->a = expression(parser);
    return keyword;
}

static void arguments(Parser *parser, Node *call) {
    while (!sees(parser, ")")) {
        Node *next = argument(parser);
        if (call->items.count && vec_last(call->items)->kind == NODE_KEYWORD && next->kind != NODE_KEYWORD)
            fail(parser->context, next->at, "a positional argument cannot follow a keyword argument");
        vec_push(parser->context, &call->items, next);
        if (!accept(parser, ",")) break;
    }
    close_list(parser, ")");
}

// expression | expression? ":" expression? (":" expression?)?
static Node *slice(Parser *parser) {
    Position at = parser->token.at;
    Node *start = sees(parser, ":") ? NULL : starred(parser, named_expression);
    if (!accept(parser, ":")) return start;
    Node *node = node_new(parser, NODE_SLICE, at);
    node->a = start;
    if (starts_expression(parser)) node->b = expression(parser);
    if (accept(parser, ":") && starts_expression(parser)) node->c = expression(parser);
    return node;
}

static Node *subscript(Parser *parser) {
    Node *index = slice(parser);
    if (sees(parser, ",") || index->kind == NODE_STAR) {
        Node *tuple = node_new(parser, NODE_TUPLE, index->at);
        vec_push(parser->context, &tuple->items, index);
        while (accept(parser, ",") && !sees(parser, "]")) vec_push(parser->context, &tuple->items, slice(parser));
        index = tuple;
    }
    close_list(parser, "]");
    return index;
}

// atom ("." NAME | "(" arguments ")" | "[" subscript "]")*
static Node *primary(Parser *parser) {
    int depth = parser->depth;
    Node *node = atom(parser);
    for (int count = 0; sees(parser, ".") || sees(parser, "(") || sees(parser, "["); count++) {
        if (count >= 2) descend(parser); // T.name(...) counts as one level, like a bracket
        char opening = *take(parser).text;
        node = node_around(parser, opening == '.' ? NODE_ATTRIBUTE : opening == '(' ? NODE_CALL : NODE_INDEX, node);
        if (opening == '.') node->text = expect_name(parser);
        if (opening == '(') arguments(parser, node);
        if (opening == '[') node->b = subscript(parser);
    }
    parser->depth = depth;
    return node;
}

// ---- Operations ----

static Node *nested_operation(Parser *parser, int level) {
    descend(parser);
    Node *node = operation(parser, level);
    parser->depth--;
    return node;
}

// ("not" | "-" | "+" | "~") operation | primary
static Node *prefixed(Parser *parser, int level) {
    static const char *const PREFIXES[] = {
        [TILECC_NEGATE] = "-", [TILECC_PLUS] = "+", [TILECC_INVERT] = "~", [TILECC_NOT] = "not"};
    for (int op = 0; op < COUNT_OF(PREFIXES); op++) {
        if (!sees(parser, PREFIXES[op]) || (op == TILECC_NOT && level > LOGIC_NOT)) continue;
        Node *node = node_new(parser, NODE_UNARY, take(parser).at);
        node->op = op;
        node->a = nested_operation(parser, op == TILECC_NOT ? LOGIC_NOT : UNARY);
        return node;
    }
    return primary(parser);
}

static Node *link(Parser *parser, const Operator *row) {
    bool negated = sees(parser, "not");
    Node *node = node_new(parser, NODE_LINK, take(parser).at);
    if (negated) expect(parser, "in");
    node->op = row->op;
    node->integer = negated || (row->op == TILECC_IS && accept(parser, "not"));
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
void parameters(Parser *parser, Node *function, const char *closing) {
    bool after_star = false;
    while (!sees(parser, closing)) {
        Node *parameter = node_new(parser, NODE_PARAMETER, parser->token.at);
        parameter->op = accept(parser, "**") ? 2 : accept(parser, "*");
        parameter->integer = after_star;
        after_star |= parameter->op != 0;
        if (!accept(parser, "/") && !(parameter->op == 1 && sees(parser, ","))) {
            parameter->text = expect_name(parser);
            vec_each (other, function->items)
                if ((*other)->text == parameter->text)
                    fail(parser->context, parameter->at, "there are two parameters named '%s'", parameter->text);
            if (function->items.count == PARAMETER_LIMIT)
                fail(parser->context, parameter->at, "a function may have at most %d parameters", PARAMETER_LIMIT);
            if (function->kind == NODE_DEF && accept(parser, ":")) parameter->a = expression(parser);
            if (accept(parser, "=")) parameter->b = expression(parser);
            vec_push(parser->context, &function->items, parameter);
        }
        if (!accept(parser, ",")) break;
    }
    close_list(parser, closing);
}

// "lambda" parameters ":" expression | operation ("if" operation "else" expression)?
Node *expression(Parser *parser) {
    descend(parser);
    Node *node = sees(parser, "lambda") ? node_new(parser, NODE_LAMBDA, take(parser).at) : operation(parser, LOGIC_OR);
    if (node->kind == NODE_LAMBDA && !node->a) {
        parameters(parser, node, ":");
        node->a = expression(parser);
    } else if (sees(parser, "if")) {
        Node *choice = node_new(parser, NODE_CONDITIONAL, take(parser).at);
        choice->b = node;
        choice->a = operation(parser, LOGIC_OR);
        expect(parser, "else");
        choice->c = expression(parser);
        node = choice;
    }
    parser->depth--;
    return node;
}

// (NAME ":=")? expression
Node *named_expression(Parser *parser) {
    Node *node = expression(parser);
    if (node->kind != NODE_NAME || !accept(parser, ":=")) return node;
    node->kind = NODE_NAMING;
    node->a = expression(parser);
    return node;
}

Node *expression_list(Parser *parser) {
    return list_after(parser, starred(parser, expression), expression, false);
}

void check_target(Parser *parser, const Node *node) {
    if (node->kind == NODE_ATTRIBUTE) fail(parser->context, node->at, "an attribute cannot be assigned");
    if (node->kind != NODE_NAME && node->kind != NODE_INDEX && node->kind != NODE_TUPLE)
        fail(parser->context, node->at, "only a name, an element or a tuple of those can be assigned");
    vec_each (item, node->items) check_target(parser, *item);
}

Node *target(Parser *parser) {
    Node *node = nested_operation(parser, BIT_OR);
    check_target(parser, node);
    return node;
}

Node *target_list(Parser *parser) {
    return list_after(parser, target(parser), target, false);
}
