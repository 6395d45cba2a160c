// The syntax tree of a .tile file, and the grammar that makes it.
#ifndef TILECC_PARSE_SYNTAX_H
#define TILECC_PARSE_SYNTAX_H

#include "base/vec.h"
#include "parse/lexer.h"

// Each comment gives the fields in use. Optional parts are NULL when absent.
typedef enum {
    NODE_NAME,          // text
    NODE_INT,           // integer
    NODE_FLOAT,         // real
    NODE_STRING,        // text
    NODE_FORMAT_STRING, // text
    NODE_BOOL,          // integer
    NODE_NONE,          //
    NODE_TUPLE,         // items; op is ']' for a list, '}' for a set, and otherwise 0
    NODE_DICT,          // items: keys and values in turn
    NODE_COMPREHENSION, // a, or a: b, for the NODE_FOR and NODE_IF clauses in items; op as for a tuple
    NODE_SLICE,         // a:b:c
    NODE_UNARY,         // op a
    NODE_CHAIN,         // a, then a NODE_LINK for each operator of one precedence, left to right
    NODE_COMPARISON,    // likewise
    NODE_LOGIC,         // likewise
    NODE_LINK,          // op a; integer is set for `not in` and `is not`
    NODE_CONDITIONAL,   // b if a else c
    NODE_NAMING,        // text := a
    NODE_LAMBDA,        // lambda items: a
    NODE_PARAMETER,     // text: a = b; op counts the stars before it; integer is set if it follows a star
    NODE_ATTRIBUTE,     // a.text
    NODE_INDEX,         // a[b]
    NODE_CALL,          // a(items)
    NODE_KEYWORD,       // text=a, or **a without a text
    NODE_STAR,          // *a

    NODE_BLOCK,      // items
    NODE_EXPRESSION, // a
    NODE_ASSIGN,     // items = ... = a
    NODE_UPDATE,     // a op= b
    NODE_ANNOTATION, // a: b
    NODE_IF,         // if a: b else: c
    NODE_FOR,        // for a in b: c
    NODE_WHILE,      // while a: b
    NODE_WITH,       // with b as a: c
    NODE_DEF,        // def text(items): a; op is its Role, and b its decorator if that has arguments
    NODE_RETURN,     // a
    NODE_BREAK,      //
    NODE_CONTINUE,   //
    NODE_ASSERT,     // a, b
    NODE_RAISE,      // a
    NODE_IMPORT,     // binds the name a to the dotted path in text
} NodeKind;

// What a function's decorators make it.
typedef enum { ROLE_HELPER, ROLE_MACRO, ROLE_PRIM_FUNC, ROLE_JIT } Role;

typedef struct Node Node;

struct Node {
    NodeKind kind;
    int op;
    Position at;
    union {
        const char *text;
        double real;
    };
    uint64_t integer;
    Node *a, *b, *c;
    Vec(Node *) items;
};

// A NODE_BLOCK. The source comes from source_decode.
Node *parse_module(Context *context, Names *names, const char *file, const char *source);

// A source that holds one expression.
Node *parse_lone_expression(Context *context, Names *names, const char *file, const char *source);

#endif
