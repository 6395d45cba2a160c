// Visiting and rewriting expressions and statements.
#ifndef TILECC_IR_WALK_H
#define TILECC_IR_WALK_H

#include "ir/stmt.h"

// Calls visit on every statement, parents first.
void block_visit(Block block, void (*visit)(Stmt *stmt, void *data), void *data);

// Whether the statement, or one inside it or the block, is wanted.
bool stmt_contains(Stmt *stmt, bool (*wanted)(const Stmt *));
bool block_contains(Block block, bool (*wanted)(const Stmt *));

// These call visit on each expression or region that the statement itself holds; the expressions include the regions'.
void stmt_each_expr(Stmt *stmt, void (*visit)(Expr **slot, void *data), void *data);
void stmt_each_region(Stmt *stmt, void (*visit)(Region *region, bool written, void *data), void *data);

// Calls visit on every node that has one of the `uses` flags, operands first. Shared nodes are visited once.
void expr_visit(Ir *ir, Expr *expr, unsigned uses, void (*visit)(Expr *expr, void *data), void *data);

// A tensor made from a pointer, or a view whose shape the device works out, has operands of its own: its address, shape
// and strides. Every access mentions their variables, and a substitution that changes them gives it a new tensor.
bool tensor_has_operands(Buffer *buffer);
void tensor_each_expr(Buffer *buffer, void (*visit)(Expr **slot, void *data), void *data);
bool tensor_mentions(Ir *ir, Buffer *buffer, const Var *var);

bool expr_mentions(Ir *ir, Expr *expr, const Var *var);

// A substitution. Start one as `Rewriter rewriter = {.ir = ir}`.
typedef struct Rewriter {
    Ir *ir;
    Map done; // expression -> its replacement

    // Optional. `node` sees each node, with its operands already rewritten into `args`, and returns a replacement, or
    // NULL for the usual one. `buffer` replaces the buffers of loads, addresses and regions.
    Expr *(*node)(struct Rewriter *rewriter, Expr *expr, Expr **args);
    Buffer *(*buffer)(struct Rewriter *rewriter, Buffer *buffer);
    // Optional, for deep copies: may change a statement's copy once it has its operands and variables, but no body.
    void (*stmt)(struct Rewriter *rewriter, const Stmt *original, Stmt *copy);
    bool foreign; // the originals belong to another Ir, so every node is made anew
    void *data;
} Rewriter;

void rewriter_bind(Rewriter *rewriter, const Var *var, Expr *value);
Expr *rewrite_expr(Rewriter *rewriter, Expr *expr);

// Rewrites the statement's own expressions and regions in place.
void rewrite_operands(Rewriter *rewriter, Stmt *stmt);

// Likewise for each of the statements, and all within them.
void rewrite_in_place(Rewriter *rewriter, Block block);

// Deep copies, in which every variable that the statements bind is a new one.
Stmt *rewrite_stmt(Rewriter *rewriter, const Stmt *stmt);
Block rewrite_block(Rewriter *rewriter, Block block);

Expr *expr_substitute(Ir *ir, Expr *expr, const Var *var, Expr *value);

#endif
